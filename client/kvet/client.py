"""A lab, from Python."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self
from urllib.parse import quote

import httpx
from pydantic import ValidationError

from kvet import sources
from kvet_schemas.access import NewToken, Token
from kvet_schemas.base import explain
from kvet_schemas.jobs import Check, Job, JobPage, JobSummary
from kvet_schemas.ops import OpSpec
from kvet_schemas.requests import JobRequest
from kvet_schemas.workers import Worker

# How long a job is followed through a lab that has stopped answering.
PATIENCE_S = 60


class LabError(Exception):
    """The lab refused a request, or could not be reached, in which case `status` is None."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """Uses the lab at `url` or KVET_URL. With neither, it runs the embedded lab until closed."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self._url = (url or os.environ.get("KVET_URL", "")).strip()
        self._token = (token or os.environ.get("KVET_TOKEN", "")).strip()
        self._cleanup = ExitStack()
        self._embedded: Any = None
        self._connection: httpx.Client | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()
        self._connection = self._embedded = None

    def check(self, candidate: str | dict[str, Any] | None = None, **fields: Any) -> Job:
        """Submits a job and waits for it. `candidate` may be a local FILE.py:NAME."""
        if isinstance(candidate, str):
            bundle = sources.collect([candidate])
            candidate = {"files": bundle.files, "entry": bundle.entries[0]}
        return self.wait(self.submit(candidate=candidate, **fields).id)

    def submit(self, request: JobRequest | dict[str, Any] | None = None, **fields: Any) -> Job:
        """Takes a request, or its fields."""
        try:
            checked = JobRequest.model_validate({**dict(request or {}), **fields})
        except ValidationError as error:
            raise LabError("\n".join(explain(error.errors())), 422) from None
        if not self._url:
            self._lab().start_worker(checked)
        body = checked.model_dump(mode="json", exclude_defaults=True)
        return Job.model_validate(self._call("POST", "/v1/jobs", json=body).json())

    def job(self, job_id: str, wait: float = 0) -> Job:
        response = self._call("GET", _path(job_id), params={"wait": wait}, timeout=wait + 30)
        return Job.model_validate_json(response.content)

    def wait(self, job_id: str) -> Job:
        for _ in self.follow(job_id):
            pass
        return self.job(job_id)

    def follow(self, job_id: str) -> Iterator[Check | JobSummary]:
        """Each check as it ends and the summary as it changes, until the job has ended."""
        headers: dict[str, str] = {}
        heard = time.monotonic()
        while True:
            try:
                for event in self._events(job_id, headers):
                    heard = time.monotonic()
                    if self._embedded:
                        self._embedded.require_worker()
                    if event.get("event") == "check":
                        headers["Last-Event-ID"] = event["id"]
                        yield Check.model_validate_json(event["data"])
                    elif event.get("event") == "job":
                        yield (summary := JobSummary.model_validate_json(event["data"]))
                        if summary.ended:
                            return
            except LabError as error:
                if (error.status or 500) < 500 or time.monotonic() - heard > PATIENCE_S:
                    raise
            time.sleep(0.5)

    def jobs(self, limit: int = 50, **filters: str | None) -> JobPage:
        params = {"limit": limit, **{name: value for name, value in filters.items() if value}}
        return JobPage.model_validate(self._call("GET", "/v1/jobs", params=params).json())

    def cancel(self, job_id: str) -> Job:
        return Job.model_validate(self._call("POST", f"{_path(job_id)}/cancel").json())

    def repro(self, job_id: str) -> str:
        return self._call("GET", f"{_path(job_id)}/repro").text

    def ops(self) -> list[OpSpec]:
        return [OpSpec.model_validate(op) for op in self._call("GET", "/v1/ops").json()]

    def workers(self) -> list[Worker]:
        return [Worker.model_validate(found) for found in self._call("GET", "/v1/workers").json()]

    def make_token(self, name: str, role: str = "submitter") -> NewToken:
        response = self._call("POST", "/v1/tokens", json={"name": name, "role": role})
        return NewToken.model_validate(response.json())

    def tokens(self) -> list[Token]:
        return [Token.model_validate(token) for token in self._call("GET", "/v1/tokens").json()]

    def revoke_token(self, name: str) -> None:
        self._call("DELETE", f"/v1/tokens/{quote(name, safe='')}")

    def _lab(self) -> Any:
        if self._embedded is None:
            from kvet.embedded import PrivateLab

            self._embedded = self._cleanup.enter_context(PrivateLab())
        return self._embedded

    @property
    def _http(self) -> httpx.Client:
        if self._connection is None:
            url, token = (self._url, self._token) if self._url else self._lab().serve()
            url = url if "://" in url else f"http://{url}"
            if not (token.isascii() and token.isprintable()):
                raise LabError("the token holds characters that no token has", 401)
            try:
                # A proxy from the environment is never the way to this machine.
                remote = httpx.URL(url).host not in ("127.0.0.1", "localhost", "::1")
            except httpx.InvalidURL as error:
                raise LabError(f"{url!r} is not a URL: {error}", 400) from None
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            connection = httpx.Client(base_url=url, headers=headers, timeout=30, trust_env=remote)
            self._connection = self._cleanup.enter_context(connection)
        return self._connection

    def _call(self, method: str, path: str, **options: Any) -> httpx.Response:
        with self._reaching():
            return _accepted(self._http.request(method, path, **options))

    def _events(self, job_id: str, headers: dict[str, str]) -> Iterator[dict[str, str]]:
        path = f"{_path(job_id)}/events"
        with self._reaching(), self._http.stream("GET", path, headers=headers) as response:
            pending = b""
            for chunk in _accepted(response).iter_bytes():
                *events, pending = (pending + chunk).split(b"\n\n")
                for event in events:
                    lines = (line.decode().partition(": ") for line in event.split(b"\n"))
                    yield {field: value for field, _, value in lines}

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx.TransportError as error:
            raise LabError(f"the lab at {self._http.base_url} does not answer: {error}") from error


def _path(job_id: str) -> str:
    return f"/v1/jobs/{quote(job_id.strip(), safe='') or '-'}"


def _accepted(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    response.read()
    try:
        detail = response.json()["detail"]
    except (ValueError, KeyError, TypeError):
        detail = f"{response.url} answered {response.status_code}: {response.text[:200]}"
    message = detail if isinstance(detail, str) else "\n".join(explain(detail))
    if response.status_code == 401:
        message = f"the lab wants a valid token in KVET_TOKEN: {message}"
    raise LabError(message, response.status_code)
