"""Exceptions as HTTP answers."""

import json

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic_core import PydanticSerializationError

from kvet_schemas.sharing import ReservedName
from kvet_service.store.batches import BatchKeyReused, NoSuchBatch
from kvet_service.store.jobs import KeyReused, NoSuchJob, Pruned, QueueFull
from kvet_service.store.leases import LeaseLost
from kvet_service.store.tokens import NameTaken
from kvet_service.store.workers import NameInUse, NoSuchWorker

MOST_MISTAKES = 20
_ANSWERS: dict[type[Exception], tuple[int, str]] = {
    NoSuchJob: (404, "there is no job {!r}"),
    NoSuchBatch: (404, "there is no batch {!r}"),
    NoSuchWorker: (404, "there is no worker {!r}"),
    NameInUse: (403, "the worker {!r} is online with another token"),
    KeyReused: (409, "this Idempotency-Key made job {}, from another request"),
    BatchKeyReused: (409, "this Idempotency-Key made batch {}, from other requests"),
    Pruned: (410, "job {} is pruned: its sources and its repro script are gone"),
    QueueFull: (429, "{}; cancel some, or wait"),
    PydanticSerializationError: (422, "the request holds text that cannot be stored: {}"),
    ReservedName: (422, "{}"),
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
