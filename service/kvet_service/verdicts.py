"""A finished job's verdict. What did not run never counts as passed."""

from collections.abc import Sequence
from typing import NamedTuple

from kvet_schemas.jobs import Verdict
from kvet_schemas.requests import JobRequest
from kvet_schemas.workers import Ending


class Ended(NamedTuple):
    mode: str
    case: str
    outcome: str
    reason: str | None


def decide(
    request: JobRequest, checks: Sequence[Ended], ending: Ending
) -> tuple[Verdict, str | None]:
    """The verdict, and for `error` and `incomplete` the reason."""
    if any(check.outcome == "failed" for check in checks):
        return "fail", None
    errors = [check.reason for check in checks if check.outcome == "error"]
    if ending.error or errors:
        return "error", ending.error or errors[0]
    if ending.out_of_time:
        return "incomplete", f"the job ran out of its {request.timeout_s:g} s"
    passed = [check for check in checks if check.outcome == "passed"]
    if not passed:
        return "incomplete", _with_cause("no check passed", checks)
    ran_modes, ran_cases = {check.mode for check in passed}, {check.case for check in passed}
    # A suite's own choice of modes may go unused, but not the one that judges its numbers.
    for mode in request.asked_modes or ["eager"]:
        if mode not in ran_modes:
            own = [check for check in checks if check.mode == mode]
            return "incomplete", _with_cause(f"{mode} ran on no case", own)
    for case in request.named_cases():
        if case.id not in ran_cases:
            own = [check for check in checks if check.case == case.id]
            return "incomplete", _with_cause(f"the case {case.id} ran in no mode", own)
    return "pass", None


def _with_cause(what: str, skipped: Sequence[Ended]) -> str:
    clearest = min(skipped, key=lambda check: check.mode != "eager", default=None)
    return f"{what}: {clearest.reason}" if clearest else what
