"""What changed between an earlier job and this one: findings, times and files."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from kvet_schemas.findings import Finding
from kvet_schemas.jobs import JobSummary, Timing
from kvet_schemas.reports import costs
from kvet_service.store.results import BriefCheck, Results

Fate = Literal["new", "remaining", "unproved", "fixed"]


class Time(NamedTuple):
    case: str
    before: Timing
    now: Timing

    @property
    def change(self) -> float | None:
        """None where the two intervals meet."""
        before, now = self.before, self.now
        differs = now.low_us > before.high_us or now.high_us < before.low_us
        return now.median_us / before.median_us - 1 if differs and before.median_us else None


class Comparison(NamedTuple):
    earlier: JobSummary
    findings: list[tuple[Fate, Finding]]
    times: list[Time]
    scored_us: tuple[float, float] | None  # a problem's time, before and now
    files: list[str]  # those that differ


def compare(earlier: Results, later: Results) -> Comparison:
    old, new = earlier.request.files, later.request.files
    are_kept = not (earlier.job.pruned or later.job.pruned)
    files = [name for name in new | old if are_kept and old.get(name) != new.get(name)]
    times = _times(earlier, later), _scored_us(earlier.job, later.job)
    return Comparison(earlier.job, _fates(earlier, later), *times, files)


def _fates(earlier: Results, later: Results) -> list[tuple[Fate, Finding]]:
    gone, new = list(earlier.findings), list(later.findings)
    remaining: list[Finding] = []
    # An edit of the faulty line itself need not mend it, so a second round goes without the line.
    rounds: list[Callable[[Finding], object]] = [_with_line, _without_line]
    for identity in rounds:
        for finding in list(new):
            if twin := next((old for old in gone if identity(old) == identity(finding)), None):
                gone.remove(twin)
                new.remove(finding)
                remaining.append(finding)
    fixed = [finding for finding in gone if _is_fixed(finding, earlier.checks, later.checks)]
    fates: dict[Fate, list[Finding]] = {"new": new, "remaining": remaining}
    fates |= {"unproved": [finding for finding in gone if finding not in fixed], "fixed": fixed}
    return [(fate, finding) for fate, findings in fates.items() for finding in findings]


def _without_line(finding: Finding) -> tuple[str, str | None]:
    return finding.kind, finding.argument


def _with_line(finding: Finding) -> object:
    """The line's text, as an edit above it moves its number."""
    return _without_line(finding), finding.shows_at and finding.shows_at.source.strip()


def _is_fixed(finding: Finding, earlier: Sequence[BriefCheck], later: Sequence[BriefCheck]) -> bool:
    """Each check that showed it ran again, and no new fault may have stopped that check short."""
    own = _without_line(finding)
    ran = {(c.mode, c.case.id): c for c in later if c.outcome in ("passed", "failed")}
    if finding.kind == "bad_candidate":  # whose check is none of those that a loaded kernel gets
        return bool(ran)

    def is_clear(old: BriefCheck) -> bool:
        again = ran.get((old.mode, old.case.id))
        if again is None or own in _seen(again):
            return False
        return again.outcome == "passed" or _seen(again) <= _seen(old)

    showed = [check for check in earlier if check.case.id in finding.cases and own in _seen(check)]
    return bool(showed) and all(map(is_clear, showed))


def _seen(check: BriefCheck) -> set[tuple[str, str | None]]:
    return {(finding.kind, finding.argument) for finding in check.findings}


def _times(earlier: Results, later: Results) -> list[Time]:
    before = _own_times(earlier)
    return [
        Time(key[0], before[key], now) for key, now in _own_times(later).items() if key in before
    ]


def _scored_us(earlier: JobSummary, later: JobSummary) -> tuple[float, float] | None:
    before, now = (job.score.time_us if job.score else None for job in (earlier, later))
    return (before, now) if before and now and _task(earlier) == _task(later) else None


def _task(job: JobSummary) -> object:
    return job.op, job.environment and job.environment.card


def _own_times(found: Results) -> dict[tuple[str, str, str, object], Timing]:
    """By all that must agree for two times to be compared."""
    return {
        (check.case.id, timing.phase, timing.clock, _task(found.job)): timing
        for check in found.checks
        for timing in costs.own(check.timings)
        if timing.clock != "interpreter"
    }
