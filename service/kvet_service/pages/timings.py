"""One case's timings as bars, beside the baselines and the card's limit."""

from collections.abc import Sequence
from typing import NamedTuple

from kvet_schemas.jobs import Timing

PHASES = ("forward", "backward")
_SUBJECTS = ("candidate", "baseline", "reference")


class Bar(NamedTuple):
    timing: Timing
    ratio: float | None  # of its time to the candidate's, where one clock took both


class Phase(NamedTuple):
    name: str
    bars: list[Bar]
    limit_us: float | None  # to move the same bytes at the card's copy rate
    full_us: float  # the time that the chart's width stands for

    def x(self, us: float) -> str:
        return f"{100 * max(us, 0) / self.full_us:.2f}%"


def phases(timings: Sequence[Timing]) -> list[Phase]:
    ordered = sorted(timings, key=lambda timing: _SUBJECTS.index(timing.subject))
    by_phase = {name: [timing for timing in ordered if timing.phase == name] for name in PHASES}
    return [_phase(name, own) for name, own in by_phase.items() if own]


def _phase(name: str, timings: list[Timing]) -> Phase:
    measured = [timing for timing in timings if timing.clock != "interpreter"]
    candidate = next((timing for timing in measured if timing.subject == "candidate"), None)
    bars = [Bar(timing, _ratio(timing, candidate)) for timing in timings]
    limits = (t.median_us * t.share for t in measured if t.share)
    # The reference's limit is none for a kernel that skips some of its work.
    limit = None if any(t.beats_its_limit for t in measured) else next(limits, None)
    longest = max([timing.high_us for timing in measured] + [limit or 0, 1e-3])
    return Phase(name, bars, limit, longest * 1.01)


def _ratio(timing: Timing, candidate: Timing | None) -> float | None:
    if candidate is None or timing is candidate or timing.clock != candidate.clock:
        return None
    return timing.median_us / candidate.median_us if candidate.median_us else None
