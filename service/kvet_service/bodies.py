"""Request bodies: bounded in size, and read as JSON whatever the client called them."""

from fastapi import HTTPException
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kvet_schemas import limits
from kvet_service.access import WEBHOOK


class Bodies:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = MutableHeaders(scope=scope)
        headers["content-type"] = "application/json"  # `curl -d` says that it sends a form
        announced, received, marks = int(headers.get("content-length", 0)), 0, 0
        most = limits.DELIVERY_BYTES if scope["path"] == WEBHOOK else limits.REQUEST_BYTES

        async def bounded() -> Message:
            nonlocal received, marks
            if max(announced, received) <= most:
                message = await receive()
                received += len(part := message.get("body", b""))
                marks += sum(map(part.count, b",:[{"))
                if marks > limits.PUNCTUATION and scope["path"] != WEBHOOK:
                    cause = f"{limits.PUNCTUATION:,} commas, colons and opening brackets"
                    raise HTTPException(413, f"the request is past the limit of {cause}")
                if received <= most:
                    return message
            raise HTTPException(413, f"the request is past the limit of {most:,} bytes")

        return await self._app(scope, bounded, send)
