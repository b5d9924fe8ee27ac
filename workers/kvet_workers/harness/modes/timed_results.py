"""Judges what `bench` has timed: a kernel may be right in its first calls, and then do less."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from kvet_workers.harness.costs import least_time
from kvet_workers.harness.inputs import tensors
from kvet_workers.harness.modes.graphs import Graphs
from kvet_workers.harness.trial import Run, Trial


class Calls:
    """Plain calls on one run's tensors."""

    def __init__(self, trial: Trial, run: Run, forward: Callable[[], Any]) -> None:
        self._trial, self._run, self._forward = trial, run, forward
        self._latest: deque[Any] = deque(maxlen=1)

    def call(self) -> None:
        self._latest.clear()  # its memory serves the next, as it would in a loop
        self._latest.append(self._forward())

    def vouch(self, times_us: list[float]) -> None:
        trial, run = self._trial, self._run
        outputs = trial.expectation.accept(self._latest.pop())
        calls = [_call(trial, each) for each in (run, replace(run, outputs=outputs))]
        least_time.require_possible(trial.device, times_us, least_time.new_bytes(calls))
        # One that overwrites its inputs has since been timed on other values.
        if all(tensors.same_bits(run.given[name], run.inputs[name]) for name in run.inputs):
            results = {trial.expectation.keys[i]: output.detach() for i, output in outputs.items()}
            trial.verify(replace(run, results=results), " in its last timed call")
        if not trial.heavy:
            trial.verify(trial.run(variant=1), " after its timed calls, on new values,")


def vouch_for_graphs(
    trial: Trial, graphs: Graphs, runs: Sequence[Run], first: Run, times_us: list[float]
) -> None:
    """Each of the graph's calls, on values that none of its replays has had."""
    calls = [_call(trial, run) for run in (first, *runs)]
    least_time.require_possible(
        trial.device, times_us, least_time.new_bytes(calls), at_once=len(runs)
    )
    for variant, run in enumerate(runs, len(runs)):
        run.inputs = trial.prepare(variant).inputs
        tensors.overwrite(run.given, run.inputs)
        tensors.overwrite(run.given_incoming, run.incoming)  # backward may have written them
    for run in graphs.replay_all(runs):
        trial.verify(run, " in the CUDA graph that was timed, on new values,")


def _call(trial: Trial, run: Run) -> least_time.Call:
    return least_time.call_of(run.given, trial.expectation.returned(run.outputs))
