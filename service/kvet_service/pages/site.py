"""The app that serves the pages: its routes, its headers, and errors as pages."""

import json
from urllib.parse import urlencode

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kvet_schemas.base import explain
from kvet_service.outages import Outages
from kvet_service.pages.rendering import STATIC_FOLDER, STATIC_PATH, render
from kvet_service.pages.routes import (
    admin,
    batches,
    edit,
    history,
    jobs,
    login,
    new_job,
    overview,
    reference,
)
from kvet_service.pages.visitors import SignedOut, signed_in
from kvet_service.store.sessions import Sessions

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "private, no-cache",
}


def create_site(api: FastAPI) -> ASGIApp:
    site = FastAPI(openapi_url=None)
    lab = site.state.lab = api.state.lab
    site.state.api, site.state.sessions = api, Sessions(lab.database, lab.tokens)
    site.include_router(login.router)
    for page in (overview, jobs, edit, batches, history, new_job, admin, reference):
        site.include_router(page.router, dependencies=[Depends(signed_in)])
    site.mount(STATIC_PATH, StaticFiles(directory=STATIC_FOLDER))
    for kind in api.exception_handlers:
        site.add_exception_handler(kind, _problem)
    site.add_exception_handler(SignedOut, _signed_out)
    site.add_middleware(Outages, refuse=_refusal)
    return _Headers(site)


class _Headers:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if scope["path"].startswith(STATIC_PATH) and message["status"] == 200:
                    headers["Cache-Control"] = "max-age=31536000, immutable"
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await self.app(scope, receive, with_headers)


async def _problem(request: Request, error: Exception) -> Response:
    """The API's own answer to the error, as a page."""
    handlers = request.app.state.api.exception_handlers
    handler = next(handlers[kind] for kind in type(error).__mro__ if kind in handlers)
    answer = await handler(request, error)
    detail = json.loads(answer.body)["detail"]
    causes = [detail] if isinstance(detail, str) else explain(detail)
    return render(request, "problem.html", answer.status_code, causes=causes)


def _is_browser(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


def _refusal(request: Request, status: int, cause: str) -> Response:
    if _is_browser(request):
        return render(request, "problem.html", status, causes=[cause])
    return JSONResponse({"detail": cause}, status)


async def _signed_out(request: Request, _: Exception) -> Response:
    if not _is_browser(request):
        cause = "sign in at /login, or send `Authorization: Bearer TOKEN`"
        return JSONResponse({"detail": cause}, 401, {"WWW-Authenticate": "Bearer"})
    if request.method != "GET":
        cause = (
            "you are signed out. Go back and copy what you typed, then sign in and send it again"
        )
        return _refusal(request, 401, cause)
    wanted = f"{request.url.path}?{request.url.query}".removesuffix("?")
    return RedirectResponse(f"/login?{urlencode({'next': wanted})}", 303)
