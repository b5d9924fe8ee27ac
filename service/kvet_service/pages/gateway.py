"""Sends each request to the API or to the pages."""

from functools import cached_property

from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

API_ROOTS = {"v1", "healthz", "metrics"}


class Pages:
    """The pages are an app of their own, so nothing in the API can come to read their cookie."""

    def __init__(self, app: ASGIApp, api: FastAPI) -> None:
        self._app, self._api = app, api

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"].lstrip("/").split("/")[0] in API_ROOTS:
            return await self._app(scope, receive, send)
        return await self._site(scope, receive, send)

    @cached_property
    def _site(self) -> ASGIApp:
        # Not at start-up: `kvet check` starts a service for each run, and opens no page.
        from kvet_service.pages.site import create_site

        return create_site(self._api)
