"""The request that times one version of a kernel against another."""

from contextlib import chdir
from dataclasses import replace

from kvet import revisions
from kvet.project import CheckOptions, request_for
from kvet_schemas.requests import JobRequest


def request_to_compare(old: str, new: str | None, options: CheckOptions) -> JobRequest:
    """`old` and `new` are entries or git revisions. With no `new`, it is the work tree."""
    # An entry holds a colon, and the name of a revision cannot.
    entry = options.target or next((side for side in (new, old) if side and ":" in side), None)
    baseline, candidate = (_request_at(side, replace(options, target=entry)) for side in (old, new))
    fields = {"baseline": baseline.subject, "modes": ["bench"], "fail_on_regression": True}
    if candidate.shapes or candidate.cases:
        fields["suite"] = None
    return JobRequest.model_validate(dict(candidate) | fields)


def _request_at(side: str | None, options: CheckOptions) -> JobRequest:
    if side is None:
        return request_for(options)
    if ":" in side or side.endswith(".py"):
        return request_for(replace(options, target=side))
    with revisions.checked_out(side) as folder, chdir(folder):
        return request_for(options)
