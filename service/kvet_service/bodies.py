"""Request bodies: bounded in size, and read as JSON whatever the client called them."""

import json
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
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
        announced, received, marks = int(headers.get("content-length", 0)), 0, Punctuation()
        most = limits.DELIVERY_BYTES if scope["path"] == WEBHOOK else limits.REQUEST_BYTES

        async def bounded() -> Message:
            nonlocal received
            if max(announced, received) <= most:
                message = await receive()
                received += len(part := message.get("body", b""))
                if scope["path"] != WEBHOOK and marks.add(part) > limits.PUNCTUATION:
                    cause = f"{limits.PUNCTUATION:,} commas, colons and opening brackets"
                    raise HTTPException(413, f"the request is past the limit of {cause}")
                if received <= most:
                    return message
            raise HTTPException(413, f"the request is past the limit of {most:,} bytes")

        return await self._app(scope, bounded, send)


class Punctuation:
    """Counts that of JSON which comes in parts, but not that of the source code in its strings."""

    def __init__(self) -> None:
        self._count, self._in_string, self._escape, self._is_utf8 = 0, False, b"", True

    def add(self, part: bytes) -> int:
        # Python also reads UTF-16 and UTF-32, in which a quote's byte may be half of a letter.
        self._is_utf8 &= b"\0" not in part
        if self._is_utf8:
            part = (self._escape + part).replace(b"\\\\", b"").replace(b'\\"', b"")
            self._escape = b"\\" if part.endswith(b"\\") else b""
            pieces = part.split(b'"')
            part = b"".join(pieces[self._in_string :: 2])
            self._in_string ^= len(pieces) % 2 == 0
        self._count += sum(map(part.count, b",:[{"))
        return self._count


class ParsedAside(APIRoute):
    """A route whose body is parsed off the event loop."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def aside(request: Request) -> Response:
            return await handle(_Request(request.scope, request.receive))

        return aside


class _Request(Request):
    async def json(self) -> Any:
        # The parser lets other threads run only while it calls Python.
        body = await self.body()
        return await run_in_threadpool(json.loads, body, object_hook=lambda found: found)
