"""Reads a submitted request at a cost that its limits bound, and off the event loop."""

from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from kvet_schemas import limits
from kvet_schemas.requests import JobRequest

Path = tuple[str | int, ...]
_FREE_FORM = {("candidate", "args"), ("baseline", "args")}  # whose items are never mistakes


def job_request(body: Any) -> JobRequest:
    """From parsed JSON. An empty body asks for the defaults."""
    _require_few(body)
    try:
        return JobRequest.model_validate({} if body is None else body)
    except ValidationError as error:
        mistakes = error.errors(include_url=False, include_context=False, include_input=False)
        raise RequestValidationError(
            [{**mistake, "loc": ("body", *mistake["loc"])} for mistake in mistakes]
        ) from None


def _require_few(body: Any) -> None:
    """pydantic reads every item before it counts them, and keeps each one's mistake."""
    waiting: list[tuple[Path, Any]] = [((), body)]
    total = 0
    while waiting:
        path, value = waiting.pop()
        if not isinstance(value, list | dict) or path in _FREE_FORM:
            continue
        if len(value) > limits.ITEMS:
            raise _too_many(path, f"{len(value):,} items are past the limit of {limits.ITEMS:,}")
        if (total := total + len(value)) > limits.VALUES:
            raise _too_many((), f"the request is past the limit of {limits.VALUES:,} values")
        items = value.items() if isinstance(value, dict) else enumerate(value)
        waiting += [((*path, key)[:8], item) for key, item in items]


def _too_many(path: Path, cause: str) -> RequestValidationError:
    return RequestValidationError([{"loc": ("body", *path), "msg": cause, "type": "too_long"}])
