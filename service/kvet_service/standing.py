"""What a batch keeps of each job that has finished, to rank and count them by."""

from collections.abc import Sequence
from statistics import geometric_mean
from typing import NamedTuple

from kvet_schemas.batches import Cause
from kvet_schemas.findings import Finding
from kvet_schemas.jobs import Timing
from kvet_schemas.reports.results import clipped
from kvet_schemas.scores import Score

CAUSE_BYTES = 500


class Speed(NamedTuple):
    time_us: float | None
    speedup: float | None


def speed(score: Score | None, cases: Sequence[Sequence[Timing]]) -> Speed:
    """A problem's is by its benchmark's rule. Else forward only, which every candidate has."""
    if score:
        return Speed(score.time_us, score.speedup) if score.passed else Speed(None, None)
    medians = [
        {
            timing.subject: timing.median_us
            for timing in timings
            if timing.phase == "forward" and timing.clock != "interpreter" and timing.median_us > 0
        }
        for timings in cases
    ]
    times = [case["candidate"] for case in medians if "candidate" in case]
    compared = [case for case in medians if {"candidate", "reference"} <= case.keys()]
    ratios = [case["reference"] / case["candidate"] for case in compared]
    return Speed(*(geometric_mean(values) if values else None for values in (times, ratios)))


def cause(findings: Sequence[Finding]) -> Cause | None:
    if (first := next((found for found in findings if found.severity == "error"), None)) is None:
        return None
    message = clipped(first.message, CAUSE_BYTES)
    return Cause(kind=first.kind, message=message, location=first.location)
