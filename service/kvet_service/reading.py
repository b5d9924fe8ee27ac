"""Reads a submitted request or batch at a cost that its limits bound, and off the event loop."""

import hashlib
import json
import time
from collections.abc import Iterator
from typing import Any

from fastapi import HTTPException
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from kvet_schemas import limits, sharing
from kvet_schemas.base import unknown
from kvet_schemas.batches import BatchRequest
from kvet_schemas.problems import Problem
from kvet_schemas.requests import JobRequest

Path = tuple[str | int, ...]
_FREE_FORM = {("candidate", "args"), ("baseline", "args")}  # whose items are never mistakes
_YIELD_S = 0.0001


def job_request(body: Any, where: Path = ()) -> JobRequest:
    """From parsed JSON. An empty body asks for the defaults."""
    _require_few(body, where)
    try:
        return JobRequest.model_validate({} if body is None else body)
    except ValidationError as error:
        mistakes = error.errors(include_url=False, include_context=False, include_input=False)
        raise RequestValidationError(
            [{**mistake, "loc": ("body", *where, *mistake["loc"])} for mistake in mistakes]
        ) from None


class SentBatch:
    """From parsed JSON. Its jobs are read one by one, so that other threads run between them."""

    def __init__(self, body: Any) -> None:
        if not isinstance(body, dict):
            raise _mistake((), 'a batch is an object, as in {"jobs": [request, ...]}')
        for field in body.keys() - BatchRequest.model_fields:
            raise _mistake((), str(unknown("field", field, BatchRequest.model_fields)))
        jobs, shared = body.get("jobs"), body.get("shared", {})
        if not (isinstance(jobs, list) and 0 < len(jobs) <= limits.BATCH_JOBS):
            raise _mistake(("jobs",), f"a batch has a list of 1 to {limits.BATCH_JOBS:,} requests")
        if not isinstance(shared, dict):
            raise _mistake(("shared",), "it is an object, of what jobs refer to by name")
        try:
            sizes = {name: len(json.dumps(part)) for name, part in shared.items()}
            total = sum(_size(job, position, sizes) for position, job in enumerate(jobs))
            self.digest = _digest([*shared.items(), *jobs])
        except RecursionError:
            raise _mistake((), "it is nested too deep") from None
        if total > limits.BATCH_BYTES:
            raise _too_big("the batch", limits.BATCH_BYTES)
        self.jobs, self._shared = jobs, shared

    def requests(self) -> Iterator[JobRequest]:
        problems: dict[int, Problem] = {}  # a shared one is parsed once, and found by its identity
        for position, job in enumerate(self.jobs):
            # Each new id drops the GIL for an instant, after which no waiting thread asks for it.
            time.sleep(_YIELD_S)
            fields = sharing.unpacked(job, self._shared.__getitem__)
            given = id(fields.get("problem"))
            fields |= {"problem": problems[given]} if given in problems else {}
            request = job_request(fields, ("jobs", position))
            if request.problem and fields["problem"] is not job["problem"]:
                problems[given] = request.problem
            yield request


def _digest(items: list[Any]) -> str:
    digest = hashlib.sha256()
    for item in items:
        digest.update(json.dumps(item).encode())
    return digest.hexdigest()


def _size(job: Any, position: int, shared: dict[str, int]) -> int:
    """As JSON, with the shared parts that it refers to, whose sizes are given."""
    if not isinstance(job, dict):
        raise _mistake(("jobs", position), "a request is an object")
    names: list[str] = []
    sharing.unpacked(job, names.append)
    for name in set(names) - shared.keys():
        raise _mistake(("jobs", position), f"`shared` has no {name[:80]!r}")
    size = len(json.dumps(job)) + sum(shared[name] for name in names)
    if size > limits.REQUEST_BYTES:
        raise _too_big(f"job {position}", limits.REQUEST_BYTES)
    return size


def _require_few(body: Any, where: Path) -> None:
    """pydantic reads every item before it counts them, and keeps each one's mistake."""
    waiting: list[tuple[Path, Any]] = [((), body)]
    total = 0
    while waiting:
        path, value = waiting.pop()
        if not isinstance(value, list | dict) or path in _FREE_FORM:
            continue
        if len(value) > limits.ITEMS:
            cause = f"{len(value):,} items are past the limit of {limits.ITEMS:,}"
            raise _mistake((*where, *path), cause, "too_long")
        if (total := total + len(value)) > limits.VALUES:
            cause = f"the request is past the limit of {limits.VALUES:,} values"
            raise _mistake(where, cause, "too_long")
        items = value.items() if isinstance(value, dict) else enumerate(value)
        waiting += [((*path, key)[:8], item) for key, item in items]


def _mistake(path: Path, cause: str, kind: str = "value_error") -> RequestValidationError:
    return RequestValidationError([{"loc": ("body", *path), "msg": cause, "type": kind}])


def _too_big(what: str, most: int) -> HTTPException:
    return HTTPException(413, f"with what is shared, {what} is past the limit of {most:,} bytes")
