"""Medians with their intervals, and the test for a regression."""

import math
import statistics
from collections.abc import Sequence

from kvet_schemas.findings import Finding
from kvet_schemas.jobs import PAST_THE_ROOF, Timing
from kvet_schemas.requests import JobRequest
from kvet_workers.engine import bottlenecks
from kvet_workers.protocol import Samples

MOST_LAUNCHES = 20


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
    copy, product = (pooled.pop((subject, "forward"), None) for subject in ("limit", "product"))
    # A baseline's process does not count them.
    operations = {each.phase: each.operations for each in pooled.values() if each.operations}
    measured = []
    for samples in pooled.values():
        timing = _timing(samples, _rate(copy) if copy else None)
        _place_on_roofline(timing, operations.get(samples.phase, 0), product)
        timing.limited_by = bottlenecks.limit_of(timing) if timing.subject == "candidate" else None
        timing.launches = timing.launches[:MOST_LAUNCHES]  # the sentence needed them all
        measured.append(timing)
    return measured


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


def _place_on_roofline(timing: Timing, operations: int, product: Samples | None) -> None:
    if timing.share_of_limit is None:
        return
    of_arithmetic = 0.0
    if operations and product:
        timing.tflop_per_s = operations / max(timing.median_us, 1e-3) / 1e6
        roof = product.operations / max(statistics.median(product.us), 1e-3) / 1e6
        of_arithmetic = timing.tflop_per_s / roof
    if (share := max(timing.share_of_limit, of_arithmetic)) <= PAST_THE_ROOF:
        timing.share_of_roofline = share


def _timing(samples: Samples, limit_gb_per_s: float | None) -> Timing:
    assert samples.subject != "limit" and samples.subject != "product"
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
        launches=samples.launches,
        gb_per_s=rate,
        share_of_limit=rate / limit_gb_per_s if rate and limit_gb_per_s else None,
    )
