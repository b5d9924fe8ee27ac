"""`bench` in a contest. Each call gets inputs that the candidate has not seen, and is judged."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from kvet_workers.harness.contest.contestant import Contestant
from kvet_workers.harness.contest.stopwatch import Stopwatch
from kvet_workers.harness.contest.subjects import JudgedOp, JudgedSolution
from kvet_workers.harness.costs import least_time
from kvet_workers.harness.costs.phases import phases_of
from kvet_workers.harness.faults import Skip
from kvet_workers.harness.inputs import tensors
from kvet_workers.harness.trial import Trial

# The size of a case alone fixes its calls, so that to stall gains none fewer.
LEAST_CALLS, MOST_CALLS, SENT_BYTES = 3, 20, 2**30
WARM_UPS = 2
WHEN = " in a timed call, on values that it had not seen,"


class Unvaried(Skip):
    pass


def run(trial: Trial) -> None:
    assert isinstance(trial.subject, JudgedOp | JudgedSolution)
    trial.differentiates = False
    trial.verify(first := trial.run())  # it compiles and tunes here
    about = {"phase": "forward", "bytes": phases_of(trial, trial.function, first)["forward"][1]}
    about["clock"] = "events" if trial.device == "cuda" else "interpreter"
    del first  # or it would cross again after each call

    def call(variant: int) -> least_time.Call:
        trial.verify(run := trial.forward(trial.prepare(variant)), WHEN)
        return least_time.call_of(run.given, trial.expectation.returned(run.outputs))

    times = timed(trial, trial.subject.contestant, call)
    trial.record.samples.append({**about, "subject": "candidate", "us": times})
    if trial.device == "cuda" and not (trial.heavy or trial.assignment.problem):
        plain = trial.expectation.function(trial.subject.reference_for(trial.arguments, trial.case))
        with suppress(Skip), trial.subject.asking_reference(trial.case), trial.autocast():
            times = of_the_reference(trial, partial(plain, *trial.prepare().given.values()))
            trial.record.samples.append({**about, "subject": "reference", "us": times})


def timed(
    trial: Trial, contestant: Contestant, call: Callable[[int], least_time.Call]
) -> list[float]:
    """`call` is given a secret variant of the inputs, and must judge the results."""
    _require_variants(trial)
    times: list[float] = []
    contestant.times_us = times
    try:
        written = least_time.new_bytes([call(_secret()) for _ in range(WARM_UPS)])
        for _ in range(_calls(trial)):
            call(_secret())
    finally:
        contestant.times_us = None
    least_time.require_possible(trial.device, times[WARM_UPS:], written)
    return times[WARM_UPS:]


def of_the_reference(trial: Trial, work: Callable[[], Any]) -> list[float]:
    stopwatch, times = Stopwatch(trial.device), []
    for _ in range(WARM_UPS + _calls(trial)):
        stopwatch.settle()
        times.append(stopwatch.timed(work)[1])
    return times[WARM_UPS:]


def _require_variants(trial: Trial) -> None:
    old, new = trial.arguments.tensors, trial.prepare(1).inputs
    if all(tensors.same_values(old[name], new[name]) for name in old):
        raise Unvaried("not timed: its inputs are the same in every draw, so a replay would do")


def _secret() -> int:
    return 1 + secrets.randbits(31)


def _calls(trial: Trial) -> int:
    size = sum(tensor.untyped_storage().nbytes() for tensor in trial.arguments.tensors.values())
    most = MOST_CALLS if trial.device == "cuda" else LEAST_CALLS
    return min(max(SENT_BYTES // max(size, 1), LEAST_CALLS), most)
