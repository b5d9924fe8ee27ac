"""What the bot reads from a repository on GitHub, and writes to it."""

import base64
from datetime import datetime
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from kvet_schemas.base import Model
from kvet_service.github.api import Api, Refused

T = TypeVar("T")


class _Numbered(Model):
    id: int


class _Named(Model):
    sha: str


class Side(_Named):
    ref: str
    repo: _Numbered | None = None  # None once a fork is deleted


class Pull(Model):
    number: int
    state: str
    head: Side
    base: Side
    updated_at: datetime

    @property
    def from_fork(self) -> bool:
        return self.head.repo is None or self.head.repo != self.base.repo


class Entry(_Named):
    path: str
    mode: str
    type: str
    size: int = 0


class Listing(Model):
    tree: list[Entry]
    truncated: bool


class _Blob(Model):
    content: str


class _Ref(Model):
    object: _Named


class _Comparison(Model):
    merge_base_commit: _Named


class _Permission(Model):
    permission: str


class _Output(Model):
    annotations_count: int


class KnownCheckRun(_Numbered):
    external_id: str | None = None
    status: str
    output: _Output


class _CheckRuns(Model):
    check_runs: list[KnownCheckRun]


class _Comment(_Numbered):
    body: str = ""
    performed_via_github_app: _Numbered | None = None


class Repository:
    def __init__(self, api: Api, name: str, installation: int) -> None:
        self.name, self.installation = name, installation
        self._api, self._url = api, f"/repos/{name}"

    def pull(self, number: int) -> Pull:
        return self._call("GET", f"/pulls/{number}", Pull)

    def may_write(self, user: str) -> bool:
        try:
            found = self._call("GET", f"/collaborators/{quote(user, '')}/permission", _Permission)
        except Refused as refusal:
            if refusal.status != 404:
                raise
            return False
        return found.permission in ("admin", "write")  # the role `maintain` reads as `write`

    def tip(self, branch: str) -> str:
        return self._call("GET", f"/git/ref/heads/{quote(branch)}", _Ref).object.sha

    def merge_base(self, one: str, other: str) -> str:
        path = f"/compare/{one}...{other}?per_page=1"
        return self._call("GET", path, _Comparison).merge_base_commit.sha

    def listing(self, sha: str, recursive: bool) -> Listing:
        return self._call("GET", f"/git/trees/{sha}{'?recursive=1' if recursive else ''}", Listing)

    def blob(self, sha: str) -> bytes:
        return base64.b64decode(self._call("GET", f"/git/blobs/{sha}", _Blob).content)

    def find_check_run(self, commit: str, name: str, external_id: str) -> int | None:
        query = {"check_name": name, "app_id": self._api.app_id, "filter": "all", "per_page": 100}
        url = f"{self._url}/commits/{commit}/check-runs?{urlencode(query)}"
        pages = self._api.pages(self.installation, url, _CheckRuns)
        runs = (run for page in pages for run in page.check_runs)
        return next((run.id for run in runs if run.external_id == external_id), None)

    def check_run(self, check_run: int) -> KnownCheckRun:
        return self._call("GET", f"/check-runs/{check_run}", KnownCheckRun)

    def create_check_run(self, body: dict[str, Any]) -> int:
        return self._call("POST", "/check-runs", _Numbered, body).id

    def update_check_run(self, check_run: int, body: dict[str, Any]) -> None:
        self._call("PATCH", f"/check-runs/{check_run}", _Numbered, body)

    def find_comment(self, pull: int, start: str) -> int | None:
        """Anyone can write a comment that starts so. Only the App's own count."""
        url = f"{self._url}/issues/{pull}/comments?per_page=100"
        for page in self._api.pages(self.installation, url, list[_Comment]):
            for comment in page:
                app = comment.performed_via_github_app
                if app and app.id == self._api.app_id and comment.body.startswith(start):
                    return comment.id
        return None

    def create_comment(self, pull: int, text: str) -> int:
        return self._call("POST", f"/issues/{pull}/comments", _Numbered, {"body": text}).id

    def update_comment(self, comment: int, text: str) -> None:
        self._call("PATCH", f"/issues/comments/{comment}", _Numbered, {"body": text})

    def _call(self, method: str, path: str, kind: type[T], body: Any = None) -> T:
        return self._api.call(self.installation, method, self._url + path, kind, body)
