"""The calls that are timed and profiled."""

from collections.abc import Callable
from typing import Any

from kvet_workers.harness.candidate.call import OpFunction
from kvet_workers.harness.trial import Run, Trial


def phases_of(
    trial: Trial, function: OpFunction, run: Run
) -> dict[str, tuple[Callable[[], Any], int]]:
    """For each phase a plain call, and the bytes that any kernel would have to move."""

    def size(*groups: Any) -> int:
        return sum(t.numel() * t.element_size() for group in groups for t in group.values())

    def forward() -> Any:
        with trial.autocast():
            return function(*run.given.values())

    phases: dict[str, tuple[Callable[[], Any], int]] = {}
    phases["forward"] = forward, size(run.given, run.outputs)
    if run.incoming:
        moved = size(run.given, run.incoming, run.trained)
        phases["backward"] = lambda: trial.gradients(run, retain=True), moved
    return phases
