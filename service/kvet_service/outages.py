"""While the database is away, requests get 503, which tells clients and workers to try again."""

import logging

from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kvet_service.store.database import is_outage

log = logging.getLogger(__name__)


class Outages:
    """Middleware, because looking up a token needs the database too."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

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
                detail = {"detail": "the lab's database does not answer; try again"}
                await JSONResponse(detail, 503, {"Retry-After": "1"})(scope, receive, send)
