import time
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Body, Header, HTTPException, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse, StreamingResponse
from pydantic import SkipValidation

from kvet_schemas.jobs import Job, JobPage
from kvet_schemas.requests import JobRequest
from kvet_service import handling, reading
from kvet_service.access import AsSubmitter, AsViewer
from kvet_service.changes import LOOK_AGAIN_S
from kvet_service.filters import JobFilter
from kvet_service.lab import Lab, TheLab
from kvet_service.store import listing, results

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

LONGEST_WAIT_S = 600
KEEP_ALIVE_S = 2
# Libraries swallow a bare comment. With a field, it lets a waiting client look after its worker.
_KEEP_ALIVE = ":\nretry: 500\n\n"
_DOUBLING = """\
def inputs(draw):
    return {"x": draw.tensor("x", (draw.size("rows"), draw.choice("width", [64, 128])))}

def reference(x):
    return 2 * x

def double(x):
    return x + x
"""
EXAMPLES: list[dict[str, Any]] = [
    {"shapes": ["8x2048x256"], "dtypes": ["bf16"], "modes": ["eager", "sanitizer"]},
    {
        "op": {"inputs": "k.py:inputs", "reference": "k.py:reference"},
        "candidate": {"entry": "k.py:double", "files": {"k.py": _DOUBLING}},
        "cases": [{"dims": {"rows": 3}, "scalars": {"width": 128}}],
        "modes": ["eager"],
    },
    {"shapes": [[8, 256]], "dtypes": ["float32"], "contest": True, "allowed_ops": ["sum"]},
]

Key = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=200,
        description="A request that is sent again with the same key makes nothing new.",
    ),
]


@router.post("", status_code=202)
def submit(
    lab: TheLab,
    caller: AsSubmitter,
    response: Response,
    request: Annotated[JobRequest | None, SkipValidation, Body(examples=EXAMPLES)] = None,
    key: Key = None,
) -> Job:
    """The job is stored before this answers."""
    return _accepted(lab, lab.jobs.add(reading.job_request(request), caller.name, key), response)


@router.get("")
def list_jobs(lab: TheLab, _: AsViewer, wanted: Annotated[JobFilter, Query()]) -> JobPage:
    """Newest first. A job is listed if it matches every filter."""
    return listing.page(lab.database, wanted)


@router.get("/{job_id}")
async def get(
    lab: TheLab, _: AsViewer, job_id: str, wait: Annotated[float, Query(ge=0)] = 0
) -> Job:
    """With `wait`, answers when the job ends or after that many seconds, at most 600."""
    await handling.wait_for_end(lab, job_id, time.monotonic() + min(wait, LONGEST_WAIT_S))
    return await run_in_threadpool(lambda: handling.explained(lab, lab.jobs.get(job_id)))


@router.get("/{job_id}/events", response_class=StreamingResponse)
def events(
    lab: TheLab,
    _: AsViewer,
    job_id: str,
    last_event_id: Annotated[int, Header(ge=0, lt=2**31)] = 0,
) -> StreamingResponse:
    """Server-sent events: `check` as each check ends, and `job` when the summary changes.

    The stream closes after the `job` event of a job that has ended.
    """
    lab.jobs.summary(job_id)
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(_events(lab, job_id, last_event_id), 200, headers, "text/event-stream")


@router.post("/{job_id}/cancel")
def cancel(lab: TheLab, caller: AsSubmitter, job_id: str) -> Job:
    """Checks that have ended are kept. A job that has ended stays as it is."""
    handling.cancel(lab, caller, job_id)
    return lab.jobs.get(job_id)


@router.post("/{job_id}/rerun", status_code=202)
def rerun(
    lab: TheLab, caller: AsSubmitter, response: Response, job_id: str, key: Key = None
) -> Job:
    """A new job with the same request. It belongs to the caller."""
    return _accepted(lab, lab.jobs.rerun(job_id, caller.name, key), response)


@router.get("/{job_id}/repro", response_class=PlainTextResponse)
def repro(lab: TheLab, _: AsViewer, job_id: str) -> PlainTextResponse:
    """A Python script that shows the job's failures, and exits 0 once they are fixed."""
    if (script := lab.jobs.repro(job_id)) is None:
        raise HTTPException(404, f"job {job_id} has no failure to reproduce, or has not finished")
    disposition = f'attachment; filename="repro_{job_id}.py"'
    return PlainTextResponse(script, headers={"Content-Disposition": disposition})


@router.get("/{job_id}/files/{name:path}", response_class=PlainTextResponse)
def file(lab: TheLab, _: AsViewer, job_id: str, name: str) -> PlainTextResponse:
    """A submitted file of the candidate, as text."""
    candidate = results.unpruned_request(lab.database, job_id).candidate
    if not candidate or name not in candidate.files:
        raise HTTPException(404, f"job {job_id} has no file {name[:200]!r}")
    return PlainTextResponse(candidate.files[name], headers={"X-Content-Type-Options": "nosniff"})


def _accepted(lab: Lab, job: Job, response: Response) -> Job:
    response.headers["Location"] = f"{router.prefix}/{job.id}"
    handling.accepted(lab, job)
    return handling.explained(lab, job)


async def _events(lab: Lab, job_id: str, number: int) -> AsyncIterator[str]:
    told = None
    with lab.changes.watching(job_id) as watch:
        while True:
            # Read first, so that no check of a job that has ended can be missed.
            summary = await run_in_threadpool(
                lambda: handling.explained(lab, lab.jobs.summary(job_id))
            )
            checks = await run_in_threadpool(lab.jobs.checks_after, job_id, number)
            for number, check in checks:
                yield f"id: {number}\nevent: check\ndata: {check.model_dump_json()}\n\n"
            changed = summary != told
            yield f"event: job\ndata: {summary.model_dump_json()}\n\n" if changed else _KEEP_ALIVE
            if summary.ended:
                return
            told = summary
            look_at = time.monotonic() + LOOK_AGAIN_S
            while not await watch.change(KEEP_ALIVE_S) and time.monotonic() < look_at:
                yield _KEEP_ALIVE
