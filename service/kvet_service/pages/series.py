"""A kernel's times across its jobs, as one line for each card, case and phase."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from kvet_schemas.jobs import JobSummary, Timing
from kvet_service.store.lineages import TimedJob
from kvet_service.store.results import BriefCheck

# The plot's place in its picture: across in percent, and down in pixels.
LEFT, RIGHT, TOP, BOTTOM = 2.5, 97.5, 18, 138


class Point(NamedTuple):
    job: JobSummary
    timing: Timing
    baseline: Timing | None
    regression: bool

    @property
    def label(self) -> str:
        return (self.job.origin.commit or "")[:7] or f"job {self.job.id[:6]}"


class Series(NamedTuple):
    """Times that different clocks took are never on one line."""

    card: str
    case: str
    phase: str
    clock: str
    owner: str  # outside a repository, where one name may stand for several people's kernels
    points: list[Point]

    @property
    def regressions(self) -> int:
        return sum(point.regression for point in self.points)

    @property
    def reach(self) -> float:
        """The width that is one point's own, in percent."""
        return min((RIGHT - LEFT) / max(len(self.points) - 1, 1), 2 * LEFT)

    def x(self, index: int) -> str:
        share = index / (len(self.points) - 1) if len(self.points) > 1 else 0.5
        return f"{LEFT + share * (RIGHT - LEFT):.2f}%"

    def scale(self) -> "Scale":
        timings = [t for p in self.points for t in (p.timing, p.baseline) if t]
        return _scale(min(t.low_us for t in timings), max(t.high_us for t in timings))


class Scale(NamedTuple):
    ticks: list[float]

    def y(self, us: float) -> float:
        share = (us - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(BOTTOM - share * (BOTTOM - TOP), 1)


def series(jobs: Sequence[TimedJob]) -> list[Series]:
    """Those with a regression first, and then those with the latest jobs."""
    lines: dict[tuple[str, str, str, str, str], list[Point]] = {}
    for job, checks in reversed(jobs):
        card = job.environment.card if job.environment else ""
        owner = "" if job.origin.repository else job.owner
        for check in checks:
            for timing in sorted(check.timings, key=lambda timing: timing.phase != "forward"):
                if timing.subject == "candidate":
                    key = (card, check.case.id, timing.phase, timing.clock, owner)
                    lines.setdefault(key, []).insert(0, _point(job, check, timing))
    found = [Series(*key, points) for key, points in lines.items()]
    return sorted(found, key=lambda line: not line.regressions)


def _point(job: JobSummary, check: BriefCheck, timing: Timing) -> Point:
    if timing.clock == "interpreter":
        return Point(job, timing, None, regression=False)
    wanted = ("baseline", timing.phase, timing.clock)
    baseline = next((t for t in check.timings if (t.subject, t.phase, t.clock) == wanted), None)
    slower = any(f.kind == "regression" and f.argument == timing.phase for f in check.findings)
    return Point(job, timing, baseline, slower)


def _scale(low: float, high: float) -> Scale:
    """Round ticks over a fifth of the time at least, so that noise does not look like a cliff."""
    extent = max(high - low, high / 5, 0.3)
    low = max((low + high - extent) / 2, 0)
    unit = 10.0 ** math.floor(math.log10(extent / 3))
    step = next(unit * times for times in (1, 2, 5, 10) if unit * times >= extent / 3)
    first, last = math.floor(low / step), math.ceil((low + extent) / step)
    return Scale([step * n for n in range(first, last + 1)])
