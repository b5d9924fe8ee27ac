"""Requests to GitHub as one of the App's installations: tokens, rate limits and pages."""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import cache
from typing import Any, TypeVar

import httpx
from pydantic import TypeAdapter, ValidationError

from kvet_schemas.base import Model, explain
from kvet_service.github.settings import BotSettings
from kvet_service.github.signing import app_token
from kvet_service.store.bot_lead import Lead

T = TypeVar("T")

TIMEOUT_S = 15  # GitHub itself gives a request up after 10
RENEW_EARLY_S = 300
UNSTATED_WAIT_S = 60  # what GitHub asks for, where a rate limit names no time
_HEADERS = {
    "Accept": "application/vnd.github+json",
    "X-GitHub-Api-Version": "2022-11-28",
    "User-Agent": "kernelvet",
}


class Unavailable(Exception):
    """The same request may work later, and must not be sent before `until`."""

    def __init__(self, cause: str, until: float = 0) -> None:
        super().__init__(cause)
        self.until = until


class Failed(Unavailable):
    """GitHub took the request and failed on it. On a huge change, it does so every time."""


class Refused(Exception):
    def __init__(self, cause: str, status: int) -> None:
        super().__init__(cause)
        self.status = status


class _Token(Model):
    token: str
    expires_at: datetime


class Api:
    def __init__(self, settings: BotSettings, lead: Lead, clock: Callable[[], float]) -> None:
        assert settings.github_app_id and settings.github_private_key_file
        self.app_id, self._key = settings.github_app_id, settings.github_private_key_file
        self._lead, self._clock = lead, clock
        self._tokens: dict[int, _Token] = {}
        self._http = httpx.Client(
            base_url=str(settings.github_api_url),
            headers=_HEADERS,
            timeout=TIMEOUT_S,
            follow_redirects=True,  # to a repository that was renamed
        )

    def close(self) -> None:
        self._http.close()

    def call(self, installation: int, method: str, url: str, kind: type[T], body: Any = None) -> T:
        return _parsed(self._send(installation, method, url, body), kind)

    def pages(self, installation: int, url: str, kind: type[T]) -> Iterator[T]:
        while url:
            reply = self._send(installation, "GET", url, None)
            yield _parsed(reply, kind)
            url = reply.links.get("next", {}).get("url", "")
            if url and httpx.URL(url).netloc != self._http.base_url.netloc:
                raise Refused("GitHub's next page is on another host", reply.status_code)

    def _send(self, installation: int, method: str, url: str, body: Any) -> httpx.Response:
        if (until := self._lead.paused_until(installation)) > self._clock():
            raise Unavailable("GitHub's rate limit still holds", until)
        try:
            return self._request(installation, self._token(installation), method, url, body)
        except Refused as refusal:
            if refusal.status != 401 or not self._tokens.pop(installation, None):
                raise
            raise Unavailable(str(refusal)) from None  # the next try has a new token

    def _token(self, installation: int) -> str:
        now, held = self._clock(), self._tokens.get(installation)
        if held is None or held.expires_at.timestamp() < now + RENEW_EARLY_S:
            as_app = app_token(self.app_id, self._key.read_bytes(), now)
            url = f"/app/installations/{installation}/access_tokens"
            held = _parsed(self._request(installation, as_app, "POST", url, None), _Token)
            self._tokens[installation] = held
        return held.token

    def _request(
        self, installation: int, token: str, method: str, url: str, body: Any
    ) -> httpx.Response:
        self._lead.keep()
        what = f"{method} {httpx.URL(url).path}"
        try:
            headers = {"Authorization": f"Bearer {token}"}
            reply = self._http.request(method, url, json=body, headers=headers)
        except (httpx.ReadTimeout, httpx.ReadError, httpx.RemoteProtocolError) as error:
            raise Failed(f"{what}: {error!r}") from None
        except httpx.HTTPError as error:
            raise Unavailable(f"{what}: {error!r}") from None
        if (until := _limited_until(reply, self._clock())) is not None:
            self._lead.pause(installation, until)
        if reply.is_success:
            return reply
        cause = f"{what}: GitHub answered {reply.status_code} {' '.join(reply.text[:300].split())}"
        if reply.is_server_error:
            raise Failed(cause, until or 0)
        if until is not None:
            raise Unavailable(cause, until)
        raise Refused(cause, reply.status_code)


def _limited_until(reply: httpx.Response, now: float) -> float | None:
    """A 403 is a rate limit only if it says so. The last request of an hour says so too."""
    after, reset = (reply.headers.get(name, "") for name in ("retry-after", "x-ratelimit-reset"))
    if after.isdecimal():
        return now + int(after)
    if reply.headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(float(reset), now) + 1
    told = reply.status_code == 403 and "rate limit" in reply.text.lower()
    return now + UNSTATED_WAIT_S if told or reply.status_code == 429 else None


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def _parsed(reply: httpx.Response, kind: type[T]) -> T:
    try:
        parsed: T = _adapter(kind).validate_json(reply.content)
    except ValidationError as error:  # a proxy's page, say
        cause = explain(error.errors())[0]
        raise Unavailable(f"the answer to {reply.url.path} makes no sense: {cause}") from None
    return parsed
