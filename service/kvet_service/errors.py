"""Exceptions as HTTP answers."""

import json

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError

from kvet_service.store.jobs import NoSuchJob
from kvet_service.store.leases import LeaseLost
from kvet_service.store.tokens import NameTaken

MOST_MISTAKES = 20
_ANSWERS: dict[type[Exception], tuple[int, str]] = {
    NoSuchJob: (404, "there is no job {!r}"),
    LeaseLost: (409, "{}"),
    NameTaken: (409, "a token named {!r} exists"),
}


def install(app: FastAPI) -> None:
    for kind in _ANSWERS:
        app.add_exception_handler(kind, _known)
    app.add_exception_handler(RequestValidationError, _invalid)


async def _known(_: Request, error: Exception) -> Response:
    status, wording = _ANSWERS[type(error)]
    return _answer(status, wording.format(str(error)[:200]))


async def _invalid(_: Request, error: Exception) -> Response:
    """As FastAPI would, but without echoing the input, which may be huge or not fit for JSON."""
    assert isinstance(error, RequestValidationError)
    mistakes = []
    for mistake in error.errors()[:MOST_MISTAKES]:
        cause = mistake["msg"].removeprefix("Value error, ")
        if mistake["type"] == "json_invalid":
            cause = f"the body is not JSON: {mistake['ctx']['error']}"
        mistakes.append({"loc": mistake["loc"], "msg": cause, "type": mistake["type"]})
    return _answer(422, mistakes)


def _answer(status: int, detail: object) -> Response:
    return Response(json.dumps({"detail": detail}), status, media_type="application/json")
