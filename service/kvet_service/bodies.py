"""Request bodies: bounded in size, and read as JSON whatever the client called them."""

from fastapi import HTTPException
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kvet_schemas import limits


class Bodies:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = MutableHeaders(scope=scope)
        headers["content-type"] = "application/json"  # `curl -d` says that it sends a form
        announced, received = int(headers.get("content-length", 0)), 0

        async def bounded() -> Message:
            nonlocal received
            if max(announced, received) <= limits.REQUEST_BYTES:
                message = await receive()
                received += len(message.get("body", b""))
                if received <= limits.REQUEST_BYTES:
                    return message
            raise HTTPException(
                413, f"the request is past the limit of {limits.REQUEST_BYTES:,} bytes"
            )

        return await self._app(scope, bounded, send)
