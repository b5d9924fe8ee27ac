"""While the database is away, requests get 503, which tells clients and workers to try again."""

import logging
from collections.abc import Callable

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kvet_service.store.database import is_outage

log = logging.getLogger(__name__)


def _as_json(_: Request, status: int, cause: str) -> Response:
    return JSONResponse({"detail": cause}, status)


class Outages:
    """Middleware, because looking up a token needs the database too."""

    def __init__(
        self, app: ASGIApp, refuse: Callable[[Request, int, str], Response] = _as_json
    ) -> None:
        self._app, self._refuse = app, refuse

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        begun = False

        async def noting(message: Message) -> None:
            nonlocal begun
            begun = True
            await send(message)

        try:
            await self._app(scope, receive, noting)
        except Exception as error:
            if scope["type"] != "http" or not is_outage(error):
                raise
            log.warning("the database does not answer: %s", str(error).partition("\n")[0])
            if begun:  # a stream of events, which its client takes up again
                await send({"type": "http.response.body"})
            else:
                cause = "the lab's database does not answer; try again"
                response = self._refuse(Request(scope), 503, cause)
                response.headers["Retry-After"] = "1"
                await response(scope, receive, send)
