"""Every request to the API needs a token, unless its path is listed here."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated

from fastapi import Depends, HTTPException, Request, Security
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from starlette.types import ASGIApp, Receive, Scope, Send

from kvet_schemas.access import Principal, Role
from kvet_service.store.tokens import Tokens

WEBHOOK = "/v1/github/webhook"  # its signature stands for a token
OPEN_PATHS = {"/healthz", WEBHOOK}
VIEWERS: tuple[Role, ...] = ("viewer", "submitter", "admin")
SUBMITTERS: tuple[Role, ...] = ("submitter", "admin")


class Authentication:
    """Middleware, so that no body is read for a stranger and no new route can forget it."""

    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app, self._tokens = app, tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and scope["path"] not in OPEN_PATHS:
            request = Request(scope)
            secret = bearer(request)
            holder = await run_in_threadpool(self._tokens.holder, secret) if secret else None
            request.state.principal = holder
            if holder is None:
                cause = "the token is not valid" if secret else "send `Authorization: Bearer TOKEN`"
                app = JSONResponse({"detail": cause}, 401, {"WWW-Authenticate": "Bearer"})
        await app(scope, receive, send)


def bearer(request: Request) -> str:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def require(holder: Principal, roles: Sequence[Role]) -> None:
    if holder.role not in roles:
        raise HTTPException(403, f"this needs the role {' or '.join(roles)}, not {holder.role}")


def _holding(*roles: Role) -> Callable[..., Awaitable[Principal]]:
    documented = Security(HTTPBearer(auto_error=False), scopes=roles)

    async def principal(request: Request, _: Annotated[object, documented]) -> Principal:
        holder: Principal = request.state.principal
        require(holder, roles)
        return holder

    return principal


AsViewer = Annotated[Principal, Depends(_holding(*VIEWERS))]
AsSubmitter = Annotated[Principal, Depends(_holding(*SUBMITTERS))]
AsWorker = Annotated[Principal, Depends(_holding("worker", "admin"))]
AsAdmin = Annotated[Principal, Depends(_holding("admin"))]
