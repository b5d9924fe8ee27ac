"""Runs one check for a repro script."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kvet_workers.harness import checking, watchdog
from kvet_workers.harness.candidate.subject import Subject
from kvet_workers.harness.faults import Fault
from kvet_workers.harness.trial import Trial

if TYPE_CHECKING:
    from kvet_workers.protocol import Assignment

PASSED, FAILED, NOT_TRIED = 0, 1, 3


def replay(assignment: Assignment, root: Path, failure: dict[str, Any]) -> int:
    if failure["needs_gpu"] and assignment.device != "cuda":
        print("not tried: this failure shows only on a GPU")
        return NOT_TRIED
    watchdog.start(_hung)
    with checking.prepared(assignment.device):
        try:
            subject = Subject(assignment, root)
        except Fault as fault:
            print(fault)
            return FAILED
        trial = Trial(
            subject, failure["mode"], failure["case"], failure["neighbours"], failure["heavy"]
        )
        skipped = checking.check(trial, failure["module"])
    waived = {waiver.kind for waiver in assignment.intent.waivers} - {failure["kind"]}
    faults = [f for f in trial.record.faults if f.severity == "error" and f.kind not in waived]
    for found in faults:
        print(found)
    if not faults:
        print(f"not tried: {skipped}" if skipped else "passed")
    return FAILED if faults else NOT_TRIED if skipped else PASSED


def _hung(fault: Fault) -> None:
    print(fault, flush=True)
    os._exit(FAILED)
