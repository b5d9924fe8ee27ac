"""One of a problem's own cases, compared and timed as its benchmark does."""

from __future__ import annotations

import dataclasses
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch

from kvet_workers.harness.inputs import tensors
from kvet_workers.harness.problems import comparing
from kvet_workers.harness.problems.adapter import Comparison, Function
from kvet_workers.harness.problems.subject import Solution
from kvet_workers.harness.trial import Trial

FULL_AUTOTUNING = True
WARM_UPS, LEAST_CALLS, MOST_CALLS = 2, 3, 100
TIMING_S = 1.0  # after which it makes no more than the least number of calls


def run(trial: Trial) -> None:
    subject = trial.subject
    assert isinstance(subject, Solution) and trial.check.scoring
    # New ones, which are called as they are: a model may keep a state from trial to trial.
    subject.reference.function = subject.candidate.function = None
    with subject.asking_problem():
        reference = subject.adapter.reference(0)
    with trial.blaming():
        solution = subject.adapter.solution(subject.target, 0)
    comparisons: list[Comparison] = []
    with torch.no_grad():
        for variant in range(subject.adapter.trials):
            comparisons.append(_compared(trial, subject, solution, reference, variant))
            if comparisons[-1].status != "passed" or trial.pace.is_slow:
                break
        result = comparing.worst(comparisons)
        passed = sum(each.status == "passed" for each in comparisons)
        score = dataclasses.asdict(result) | {"trials": passed}
        if result.status == "passed" and trial.check.scoring == "timed":
            arguments = list(trial.arguments.tree.values())
            score["times"] = _times(solution, arguments, trial.blaming)
            score["reference_times"] = _times(reference, arguments, subject.asking_problem)
    trial.record.score = score


def _compared(
    trial: Trial, subject: Solution, solution: Function, reference: Function, variant: int
) -> Comparison:
    """The solution goes first, so that it finds none of the reference's results in freed memory."""
    arguments = subject.source.arguments(trial.case, variant, filler=0)  # as fresh memory often is
    given = arguments.holding(list(tensors.copies_of(arguments.tensors).values()))
    with trial.blaming(), trial.pace.kept():
        got = solution(*given.values())
    with subject.asking_reference(trial.case):
        own = subject.source.own_case(trial.case)
        return subject.adapter.compare(own, list(arguments.tree.values()), got, reference)


def _times(
    function: Function, arguments: list[Any], blaming: Callable[[], AbstractContextManager[None]]
) -> dict[str, float]:
    # Read, not written: dirty lines would be flushed in the time of the call that follows.
    other = torch.zeros(torch.cuda.get_device_properties().L2_cache_size, device="cuda")
    times: list[float] = []
    end_s = time.monotonic() + TIMING_S
    for call in range(WARM_UPS + MOST_CALLS):
        if call >= WARM_UPS + LEAST_CALLS and time.monotonic() > end_s:
            break
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        with blaming():
            other.sum()
            start.record()
            function(*arguments)
            end.record()
            torch.cuda.synchronize()
        times.append(max(start.elapsed_time(end) * 1e3, 1e-3))
    del times[:WARM_UPS]
    return {
        "calls": len(times),
        "mean_us": statistics.mean(times),
        "deviation_us": statistics.stdev(times),
        "least_us": min(times),
        "most_us": max(times),
    }
