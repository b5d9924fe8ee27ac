"""A lab, from Python."""

import os
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import httpx
from httpx_sse import EventSource, ServerSentEvent
from pydantic import ValidationError

from kvet import login, sources
from kvet.errors import LabError
from kvet_schemas import sharing
from kvet_schemas.access import NewToken, Principal, Token
from kvet_schemas.base import explain
from kvet_schemas.batches import Batch, BatchPage, BatchSummary, Ranking
from kvet_schemas.jobs import Check, Job, JobPage, JobSummary
from kvet_schemas.ops import OpSpec
from kvet_schemas.project import ProjectFile, building, problems
from kvet_schemas.requests import JobRequest
from kvet_schemas.workers import Worker
from kvet_workers.daemon.connection import connect

# How long a job is followed through a lab that has stopped answering.
PATIENCE_S = 60
# Before each further try to submit a job.
RETRY_PAUSES_S = (0.2, 0.8, 2.0)
# The lab reads every job of a batch before it answers.
BATCH_TIMEOUT_S = 900
JOBS_AT_ONCE = 100  # of a batch that is followed


class Client:
    """Uses the lab at `url`, KVET_URL or `kvet login`, or else runs the embedded lab.

    With `python`, an interpreter or its environment's folder, it runs the embedded lab with that.
    With `warm`, the embedded lab starts processes ahead of time, for a client with many jobs.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        python: str | os.PathLike[str] | None = None,
        warm: bool = False,
    ) -> None:
        if url and python:
            raise LabError("a path to a Python is for this machine; a lab knows them by name", 400)
        self._python = os.fspath(python) if python else None
        self._url, self._token = (
            ("", "")
            if python
            else login.resolve(
                (url or os.environ.get("KVET_URL", "")).strip(),
                (token or os.environ.get("KVET_TOKEN", "")).strip(),
            )
        )
        self._warm, self._cleanup = warm, ExitStack()
        self._embedded: Any = None
        self._connection: httpx.Client | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def url(self) -> str | None:
        """None for the embedded lab."""
        return self._url or None

    def close(self) -> None:
        self._cleanup.close()
        self._connection = self._embedded = None

    def check(self, candidate: str | dict[str, Any] | None = None, **fields: Any) -> Job:
        """Submits a job and waits for it.

        `candidate` may be a local FILE.py:NAME, whose names then suggest the op. Then `inputs`,
        `mutates` and `env` are taken as by `kvet check`, and the op's local files are sent too.
        With the path of a `problem`, and perhaps of `workloads`, it may be a solution's file.
        """
        if not isinstance(candidate, str):
            return self.wait(self.submit(candidate=candidate, **fields).id)
        key = fields.pop("idempotency_key", None)
        return self.wait(self.submit(_local_request(candidate, fields), idempotency_key=key).id)

    def submit(
        self,
        request: JobRequest | dict[str, Any] | None = None,
        *,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Job:
        """Takes a request, or its fields. Calls with the same key make one job."""
        body = self._to_send({**dict(request or {}), **fields})
        return Job.model_validate(self._make("/v1/jobs", idempotency_key, json=body).json())

    def rerun(self, job_id: str, *, idempotency_key: str | None = None) -> Job:
        """Submits a job's request again, as a new job."""
        if not self._url:
            self._lab().start_worker(self.job(job_id).request)
        return Job.model_validate(self._make(f"{_path(job_id)}/rerun", idempotency_key).json())

    def job(self, job_id: str, wait: float = 0) -> Job:
        response = self._call("GET", _path(job_id), params={"wait": wait}, timeout=wait + 30)
        job = Job.model_validate_json(response.content)
        if self._embedded and wait and not job.ended:
            self._embedded.require_worker()
        return job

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
                    if event.event == "check":
                        headers["Last-Event-ID"] = event.id
                        yield Check.model_validate_json(event.data)
                    elif event.event == "job":
                        yield (summary := JobSummary.model_validate_json(event.data))
                        if summary.ended:
                            return
            except LabError as error:
                _raise_unless_patient(error, heard)
            time.sleep(0.5)

    def jobs(self, limit: int = 50, **filters: str | int | None) -> JobPage:
        """Newest first. `filters` are those of GET /v1/jobs, such as `op` or `pull_request`."""
        params = {"limit": limit, **{name: value for name, value in filters.items() if value}}
        return JobPage.model_validate(self._call("GET", "/v1/jobs", params=params).json())

    def cancel(self, job_id: str) -> Job:
        return Job.model_validate(self._call("POST", f"{_path(job_id)}/cancel").json())

    def repro(self, job_id: str) -> str:
        return self._call("GET", f"{_path(job_id)}/repro").text

    def batch(
        self, requests: Iterable[JobRequest | dict[str, Any]], *, idempotency_key: str | None = None
    ) -> Batch:
        """Submits up to 10,000 jobs as one batch, and waits for them all."""
        batch_id = self.submit_batch(requests, idempotency_key=idempotency_key).id
        steps = list(self.follow_batch(batch_id))
        return steps[-1].model_copy(update={"jobs": [job for step in steps for job in step.jobs]})

    def submit_batch(
        self, requests: Iterable[JobRequest | dict[str, Any]], *, idempotency_key: str | None = None
    ) -> Batch:
        """What they have in common is sent once. Calls with the same key make one batch."""

        def to_send(position: int, request: JobRequest | dict[str, Any]) -> dict[str, Any]:
            try:
                return self._to_send(request)
            except LabError as error:
                raise LabError(f"jobs.{position}: {error}", error.status) from None

        with _refused_as_by_a_lab():
            jobs, shared = sharing.packed(to_send(*each) for each in enumerate(requests))
        options = {"json": {"jobs": jobs, "shared": shared}, "timeout": BATCH_TIMEOUT_S}
        response = self._make("/v1/batches", idempotency_key, **options)
        batch = Batch.model_validate_json(response.content)
        self._take_over(batch)
        return batch

    def read_batch(
        self, batch_id: str, wait: float = 0, offset: int = 0, limit: int | None = None
    ) -> Batch:
        """Its totals, and `limit` of its jobs, or all, from the position `offset`."""
        params = {"wait": wait, "offset": offset} | ({} if limit is None else {"limit": limit})
        response = self._call("GET", _batch_path(batch_id), params=params, timeout=wait + 30)
        return Batch.model_validate_json(response.content)

    def follow_batch(self, batch_id: str) -> Iterator[Batch]:
        """About once a second: its totals, and the next jobs that have ended, in the order sent."""
        offset, wait, heard = 0, 0, time.monotonic()
        while True:
            try:
                step = self.read_batch(batch_id, wait, offset, JOBS_AT_ONCE)
            except LabError as error:
                _raise_unless_patient(error, heard)
                time.sleep(0.5)
                continue
            step.jobs = list(takewhile(lambda job: job.ended, step.jobs))
            yield step
            offset, heard = offset + len(step.jobs), time.monotonic()
            if offset == step.totals.jobs and step.ended:
                return
            if wait and not step.totals.statuses["running"]:
                self._take_over(step)
            wait = int(len(step.jobs) < JOBS_AT_ONCE)

    def batches(self, limit: int = 20, **filters: str | None) -> BatchPage:
        """Newest first. `filters` are `owner` and `before`."""
        params = {"limit": limit, **{name: value for name, value in filters.items() if value}}
        return BatchPage.model_validate(self._call("GET", "/v1/batches", params=params).json())

    def ranking(
        self, batch_id: str, op: str | None = None, offset: int = 0, limit: int = 50
    ) -> Ranking:
        params = {"offset": offset, "limit": limit, **({"op": op} if op else {})}
        response = self._call("GET", f"{_batch_path(batch_id)}/ranking", params=params)
        return Ranking.model_validate(response.json())

    def cancel_batch(self, batch_id: str) -> BatchSummary:
        response = self._call("POST", f"{_batch_path(batch_id)}/cancel")
        return BatchSummary.model_validate(response.json())

    def ops(self, *, all: bool = False) -> list[OpSpec]:
        """The built-in ops whose inputs are a table, or with `all` also those with a function."""
        found = self._call("GET", "/v1/ops", params={"all": all})
        return [OpSpec.model_validate(op) for op in found.json()]

    def workers(self) -> list[Worker]:
        return [Worker.model_validate(found) for found in self._call("GET", "/v1/workers").json()]

    def drain(self, worker: str) -> Worker:
        """The worker ends the jobs that it has, and takes no more until `resume`."""
        return Worker.model_validate(self._call("PUT", _drain_path(worker)).json())

    def resume(self, worker: str) -> Worker:
        return Worker.model_validate(self._call("DELETE", _drain_path(worker)).json())

    def me(self) -> Principal:
        return Principal.model_validate(self._call("GET", "/v1/tokens/me").json())

    def make_token(self, name: str, role: str = "submitter") -> NewToken:
        response = self._call("POST", "/v1/tokens", json={"name": name, "role": role})
        return NewToken.model_validate(response.json())

    def tokens(self) -> list[Token]:
        return [Token.model_validate(token) for token in self._call("GET", "/v1/tokens").json()]

    def revoke_token(self, name: str) -> None:
        self._call("DELETE", f"/v1/tokens/{quote(name, safe='')}")

    def _to_send(self, request: JobRequest | dict[str, Any]) -> dict[str, Any]:
        """Also starts the embedded lab's worker for it."""
        if not isinstance(request, JobRequest):
            with _refused_as_by_a_lab():
                request = JobRequest.model_validate(request)
        if not self._url:
            self._lab().start_worker(request)
        return request.model_dump(mode="json", exclude_defaults=True)

    def _take_over(self, batch: BatchSummary) -> None:
        """An embedded lab runs only its own jobs, and the one that had these may have stopped."""
        if self._embedded and self._embedded.worker and not batch.ended:
            self._embedded.require_worker()
            self._embedded.require_room()
            self._call("POST", f"{_batch_path(batch.id)}/resume")

    def _make(self, path: str, key: str | None, **options: Any) -> httpx.Response:
        """The key makes it safe to try again when only the answer was lost."""
        key = key or secrets.token_hex(16)
        if not (key.isascii() and key.isprintable() and key == key.strip()):
            raise LabError("an idempotency key is printable ASCII, with no space at its ends", 422)
        pauses = list(RETRY_PAUSES_S)
        while True:
            try:
                return self._call("POST", path, headers={"Idempotency-Key": key}, **options)
            except LabError as error:
                if (error.status or 500) < 500 or not pauses:
                    raise
            time.sleep(pauses.pop(0))

    def _lab(self) -> Any:
        if self._embedded is None:
            from kvet.embedded import PrivateLab

            self._embedded = self._cleanup.enter_context(PrivateLab(self._python, self._warm))
        return self._embedded

    @property
    def _http(self) -> httpx.Client:
        if self._connection is None:
            url, token = (self._url, self._token) if self._url else self._lab().serve()
            if not (token.isascii() and token.isprintable()):
                raise LabError("the token holds characters that no token has", 401)
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            try:
                self._connection = self._cleanup.enter_context(connect(url, headers))
            except httpx.InvalidURL as error:
                raise LabError(f"{url!r} is not a URL: {error}", 400) from None
        return self._connection

    def _call(self, method: str, path: str, **options: Any) -> httpx.Response:
        with self._reaching():
            return _accepted(self._http.request(method, path, **options))

    def _events(self, job_id: str, headers: dict[str, str]) -> Iterator[ServerSentEvent]:
        path = f"{_path(job_id)}/events"
        with self._reaching(), self._http.stream("GET", path, headers=headers) as response:
            yield from EventSource(_accepted(response)).iter_sse()

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx.TransportError as error:
            raise LabError(f"the lab at {self._http.base_url} does not answer: {error}") from error


def _local_request(entry: str, fields: dict[str, Any]) -> JobRequest:
    if problem := fields.pop("problem", None):
        workloads = fields.pop("workloads", None)
        chosen = building.Overrides(fields=fields, env=fields.pop("env", {}))
        with _refused_as_by_a_lab():
            read = sources.read_problem(problem, workloads)
            return problems.for_solution(sources.DISK, entry, read, chosen, Path.cwd()).request
    # Other entries are relative to the top of the candidate's files, as in any request.
    own = sources.collect([entry])
    apart = {key: fields.pop(key, None) for key in ("op", "inputs", "reference", "mutates", "env")}
    chosen = building.Overrides(fields=fields, **{key: v for key, v in apart.items() if v})
    with _refused_as_by_a_lab():
        return building.for_entry(
            sources.DISK, ProjectFile(), own.root, own.entries[0], chosen, own.root
        ).request


@contextmanager
def _refused_as_by_a_lab() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise LabError("\n".join(explain(error.errors())), 422) from None
    except ValueError as error:
        raise LabError(str(error), 422) from None


def _raise_unless_patient(error: LabError, heard: float) -> None:
    if (error.status or 500) < 500 or time.monotonic() - heard > PATIENCE_S:
        raise error


def _path(job_id: str) -> str:
    return f"/v1/jobs/{quote(job_id.strip(), safe='') or '-'}"


def _batch_path(batch_id: str) -> str:
    return f"/v1/batches/{quote(batch_id.strip(), safe='') or '-'}"


def _drain_path(worker: str) -> str:
    return f"/v1/workers/{quote(worker.strip(), safe='') or '-'}/drain"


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
        message = f"the lab wants a valid token, in KVET_TOKEN or from `kvet login`: {message}"
    raise LabError(message, response.status_code)
