"""Takes timing samples. The supervisor makes medians of them and compares them.

On a GPU, each sample is one replay of a CUDA graph that calls the candidate once on each of
several sets of tensors, just after the L2 cache was filled with something else. That leaves out
the host's cost of a launch, which is measured apart.
"""

import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from kvet_workers.harness.candidate.call import OpFunction
from kvet_workers.harness.costs import arithmetic, launches
from kvet_workers.harness.costs.phases import phases_of
from kvet_workers.harness.faults import Fault, Skip
from kvet_workers.harness.hooks import host_waits
from kvet_workers.harness.hooks.observer import Observer
from kvet_workers.harness.modes import timed_results, traceability
from kvet_workers.harness.modes.graphs import Graphs
from kvet_workers.harness.trial import Run, Trial

FULL_AUTOTUNING = True
ROUNDS = 15
# Enough work in a replay that the time between two events is mostly the kernels'.
REPLAY_BYTES, MOST_SETS = 2**28, 32
LIMIT_BYTES = 2**29


@dataclass
class _Timer:
    work: Callable[[], Any]
    calls: int
    about: dict[str, Any]
    keep: Any = None  # tensors that a graph refers to
    vouch: Callable[[list[float]], None] | None = None  # raises unless its times can be believed


def run(trial: Trial) -> None:
    # Kept from one command to the next, so that a baseline's samples can lie between ours.
    kept = trial.subject.timers
    if trial.case.id not in kept:
        kept.clear()
        kept[trial.case.id] = _timers(trial)
    timers = kept[trial.case.id]
    with trial.blaming():
        rounds = _sample_gpu(timers) if trial.device == "cuda" else _sample_cpu(timers, trial.heavy)
    for timer, times in zip(timers, zip(*rounds, strict=True), strict=True):
        trial.record.samples.append({**timer.about, "us": [us / timer.calls for us in times]})
    for timer, samples in zip(timers, trial.record.samples, strict=True):
        vouch, timer.vouch = timer.vouch, None  # once is enough
        if vouch:
            vouch(samples["us"])


def _timers(trial: Trial) -> list[_Timer]:
    first, observer = _observed(trial, trial.function)
    trial.verify(first)  # the time of a wrong kernel means nothing
    if trial.device == "cpu":
        clock = "interpreter" if observer.launches else "cpu"
        return _called(trial, "candidate", trial.function, first, clock)
    if observer.reads_on_host:
        trial.record.note("it waits for the GPU, so its times include the host's")
        timers = _called(trial, "candidate", trial.function, first, "events")
    elif trial.assignment.problem:  # whose solution may launch on the default stream
        timers = _called(trial, "candidate", trial.function, first, "events")
    else:
        with traceability.recording(trial, first, observer):
            timers = _replayed(trial, "candidate", trial.function, first)
    is_alone = trial.heavy or trial.assignment.is_baseline or trial.assignment.problem
    if trial.assignment.op.reference and not is_alone:
        call = trial.subject.reference_for(trial.arguments, trial.case)
        reference = trial.expectation.function(call)
        with suppress(Fault, Skip):  # a reference need not run in the case's own dtypes
            plain, watcher = _observed(trial, reference)
            if not watcher.reads_on_host:
                timers += _replayed(trial, "reference", reference, plain)
        with suppress(Fault, Skip):
            timers += _product(trial, arithmetic.operations_of(trial, reference), timers)
    # A reference's recording that failed leaves PyTorch's own generator unusable.
    source = torch.randn(LIMIT_BYTES // 4, device="cuda", generator=torch.Generator("cuda"))
    target = torch.empty_like(source)
    about = {"subject": "limit", "phase": "forward", "clock": "events", "bytes": 2 * LIMIT_BYTES}
    return [*timers, _Timer(lambda: target.copy_(source), 1, about)]


def _observed(trial: Trial, function: OpFunction) -> tuple[Run, Observer]:
    observer = Observer()
    with host_waits.noting_synchronize(partial(setattr, observer, "reads_on_host", True)):
        return trial.run(function, observer=observer), observer


def _product(trial: Trial, operations: dict[str, int], timers: list[_Timer]) -> list[_Timer]:
    """Tells the other timers their arithmetic. If they have any, a timer for its limit."""
    if not any(operations.values()):
        return []
    for timer in timers:
        timer.about["operations"] = operations[timer.about["phase"]]
    multiply, count = arithmetic.large_product(trial)
    about = {"subject": "product", "phase": "forward", "clock": "events", "bytes": 0}
    return [_Timer(multiply, 1, about | {"operations": count})]


def _called(trial: Trial, subject: str, function: OpFunction, run: Run, clock: str) -> list[_Timer]:
    timers = [
        _Timer(work, 1, {"subject": subject, "phase": phase, "clock": clock, "bytes": size})
        for phase, (work, size) in phases_of(trial, function, run).items()
    ]
    calls = timed_results.Calls(trial, run, timers[0].work)
    timers[0].work, timers[0].vouch = calls.call, calls.vouch
    return timers


def _replayed(trial: Trial, subject: str, function: OpFunction, first: Run) -> list[_Timer]:
    phases = phases_of(trial, function, first)
    sets = min(max(REPLAY_BYTES // max(phases["forward"][1], 1), 1), MOST_SETS)
    runs = [trial.prepare(variant) for variant in range(sets)]
    graphs = Graphs(trial, function, runs)
    if subject == "candidate":
        trial.verify(graphs.replay(runs[0]), " when replayed in a CUDA graph")
    timers = []
    for phase, (work, size) in phases.items():
        about: dict[str, Any] = {
            "subject": subject,
            "phase": phase,
            "clock": "graph",
            "bytes": size,
        }
        with trial.blaming():
            about["host_us"] = host_us = _host_us(work)
        if subject == "candidate":
            about["launches"] = launches.costs_of(work, host_us)
        timers.append(_Timer(getattr(graphs, phase).replay, sets, about, (graphs, runs)))
    if subject == "candidate":
        timers[0].vouch = partial(timed_results.vouch_for_graphs, trial, graphs, runs, first)
    return timers


def _elapsed_us(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1e6


def _host_us(work: Callable[[], Any]) -> float:
    torch.cuda.synchronize()
    return statistics.median(_elapsed_us(work) for _ in range(21))


def _sample_cpu(timers: list[_Timer], heavy: bool) -> list[list[float]]:
    return [[_elapsed_us(timer.work) for timer in timers] for _ in range(1 if heavy else 3)]


def _sample_gpu(timers: list[_Timer]) -> list[list[float]]:
    # Read, not written: dirty lines would be flushed in the time of the kernel that follows.
    other = torch.zeros(torch.cuda.get_device_properties().L2_cache_size, device="cuda")
    rounds = []
    for _ in range(1 + ROUNDS):
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in timers]
        for timer, (start, end) in zip(timers, events, strict=True):
            other.sum()
            start.record()
            timer.work()
            end.record()
        rounds.append(events)
    torch.cuda.synchronize()
    return [[start.elapsed_time(end) * 1e3 for start, end in events] for events in rounds[1:]]
