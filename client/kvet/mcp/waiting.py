"""A client for tools that run side by side, report progress, and may be cancelled."""

import math
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from typing import TypeVar

import anyio
from anyio import to_thread
from mcp.server.mcpserver.exceptions import ToolError

from kvet.client import Client
from kvet.embedded import WorkerFailed
from kvet.errors import LabError
from kvet_schemas.jobs import Job
from kvet_schemas.project.building import mistakes_named
from kvet_schemas.requests import JobRequest
from kvet_schemas.trees import SourceError

PROGRESS_S = 1.0

Given = TypeVar("Given")
Progress = Callable[[float, float | None, str], Awaitable[None]]


class AsyncLab:
    def __init__(self, client: Client, thread: Executor) -> None:
        """Building a request may change the current folder, and a client starts its parts on first
        use. So all but waiting is done in turn, on one `thread`."""
        self._client, self._thread = client, thread

    async def call(self, work: Callable[[Client], Given]) -> Given:
        """Once begun, it is not cancelled."""
        with _told_to_the_model():
            return await to_thread.run_sync(
                lambda: self._thread.submit(work, self._client).result()
            )

    async def run(
        self, build: Callable[[], JobRequest], wait_s: float | None, progress: Progress
    ) -> Job:
        """A call that is cancelled cancels its job."""

        def submit(client: Client) -> Job:
            with mistakes_named():
                request = build()
            return client.submit(request)

        job = await self.call(submit)
        try:
            return await self.wait(job.id, math.inf if wait_s is None else wait_s, progress)
        except anyio.get_cancelled_exc_class():
            with anyio.CancelScope(shield=True), suppress(ToolError):
                await self.call(lambda client: client.cancel(job.id))
            raise

    async def wait(self, job_id: str, wait_s: float, progress: Progress) -> Job:
        start = time.monotonic()
        job = await self.call(lambda client: client.job(job_id))
        while not job.ended and (waited := time.monotonic() - start) < wait_s:
            # In seconds, as progress must grow with each report, and no check ends in a compile.
            await progress(waited, None, _state(job))
            with _told_to_the_model(f"job {job_id}: "):
                limit = min(PROGRESS_S, wait_s - waited)
                job = await to_thread.run_sync(self._client.job, job_id, limit)
        return job


def _state(job: Job) -> str:
    done = len(job.checks)
    state = f"{done} of {max(done, job.planned_checks)} checks" if job.started_at else "queued"
    return f"job {job.id}: {state}" + (f", {job.reason}" if job.reason else "")


@contextmanager
def _told_to_the_model(start: str = "") -> Iterator[None]:
    """The SDK hides the words of any other exception."""
    try:
        yield
    except (LabError, OSError, SourceError, WorkerFailed) as error:
        raise ToolError(f"{start}{error}") from None
