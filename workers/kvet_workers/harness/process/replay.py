"""Runs one check for a repro script."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kvet_workers.harness import checking, watchdog
from kvet_workers.harness.faults import BadInput, Fault
from kvet_workers.harness.problems.subject import subject_for
from kvet_workers.harness.trial import Trial

if TYPE_CHECKING:
    from kvet_workers.commands import Assignment, RunCheck

PASSED, FAILED, NOT_TRIED = 0, 1, 3


def replay(assignment: Assignment, check: RunCheck, root: Path, failure: dict[str, Any]) -> int:
    if failure["needs_gpu"] and assignment.device != "cuda":
        print("not tried: this failure shows only on a GPU")
        return NOT_TRIED
    subject = subject_for(assignment, root)
    trial = Trial(subject, check)
    watchdog.start(lambda fault: os._exit(_ended_by(subject.hung(fault))))
    with checking.prepared(assignment.device):
        try:
            subject.load()
            skipped = checking.check(trial, failure["module"])
        except (Fault, BadInput) as error:
            return _ended_by(error)
    waived = {*assignment.waived} - {failure["kind"]}
    faults = [f for f in trial.record.faults if f.severity == "error" and f.kind not in waived]
    for found in faults:
        print(found)
    if not faults:
        print(f"not tried: {skipped}" if skipped else "passed")
    return FAILED if faults else NOT_TRIED if skipped else PASSED


def _ended_by(error: Fault | BadInput) -> int:
    print(error if isinstance(error, Fault) else f"not tried: {error}", flush=True)
    return FAILED if isinstance(error, Fault) else NOT_TRIED
