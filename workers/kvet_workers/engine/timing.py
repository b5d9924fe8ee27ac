"""Medians with their intervals, and the test for a regression."""

import math
import statistics
from collections.abc import Sequence

from kvet_schemas.findings import Finding
from kvet_schemas.jobs import Timing
from kvet_schemas.requests import JobRequest
from kvet_workers.protocol import Samples


def median_interval(values: Sequence[float]) -> tuple[float, float]:
    """A 95% interval for the median, from order statistics. It assumes no distribution."""
    ordered, count = sorted(values), len(values)
    outside, chance = 0, 1 / 2**count
    while (chance := chance + math.comb(count, outside + 1) / 2**count) <= 0.025:
        outside += 1
    return ordered[outside], ordered[-1 - outside]


def timings(rounds: Sequence[Samples]) -> list[Timing]:
    pooled: dict[tuple[str, str], Samples] = {}
    for samples in rounds:
        key = (samples.subject, samples.phase)
        pooled.setdefault(key, samples.model_copy(update={"us": []})).us += samples.us
    limit = pooled.get(("limit", "forward"))
    return [
        _timing(samples, _rate(limit) if limit else None)
        for samples in pooled.values()
        if samples.subject != "limit"
    ]


def regressions(request: JobRequest, measured: Sequence[Timing]) -> list[Finding]:
    """Phases that are slower than the baseline by more than the threshold and the noise."""
    bases = {t.phase: t for t in measured if t.subject == "baseline" and t.clock != "interpreter"}
    findings = []
    for timing in measured:
        base = bases.get(timing.phase)
        if timing.subject != "candidate" or not base or base.clock != timing.clock:
            continue
        slowdown = timing.median_us / base.median_us - 1
        if slowdown > request.regression_threshold and timing.low_us > base.high_us:
            finding = Finding(
                kind="regression",
                severity="error" if request.fail_on_regression else "warning",
                mode="bench",
                argument=timing.phase,
                message=f"{timing.phase} takes {timing.median_us:.1f} us, {slowdown:.1%} more "
                f"than the baseline's {base.median_us:.1f} us",
            )
            findings.append(finding)
    return findings


def _rate(samples: Samples) -> float:
    return samples.bytes / max(statistics.median(samples.us), 1e-3) / 1e3


def _timing(samples: Samples, limit_gb_per_s: float | None) -> Timing:
    assert samples.subject != "limit"
    low, high = median_interval(samples.us)
    rate = None if samples.clock == "interpreter" else _rate(samples)
    return Timing(
        subject=samples.subject,
        phase=samples.phase,
        clock=samples.clock,
        median_us=statistics.median(samples.us),
        low_us=low,
        high_us=high,
        samples=len(samples.us),
        host_us=samples.host_us,
        gb_per_s=rate,
        share_of_limit=rate / limit_gb_per_s if rate and limit_gb_per_s else None,
    )
