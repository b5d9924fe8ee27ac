"""A job's score in words."""

from kvet_schemas.problems.statement import TITLES
from kvet_schemas.scores import Score


def summary(score: Score) -> str:
    outcome = {True: "passes", False: "fails", None: "is not decided"}[score.passed]
    told = f"By {TITLES[score.format]}'s own rule it {outcome}"
    if score.reason:
        return f"{told}: {score.reason}"
    if score.speedup:
        times = f"{score.time_us:,.1f} us, and the reference {score.reference_us:,.1f} us"
        return f"{told}, with a speed-up of {score.speedup:.3g}: it takes {times}"
    return f"{told}, in {score.time_us:,.1f} us" if score.time_us else told
