import logging
import time
from typing import Annotated

from fastapi import APIRouter, Body, Query, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import SkipValidation

from kvet_schemas import limits
from kvet_schemas.batches import Batch, BatchPage, BatchRequest, BatchSummary, Ranking
from kvet_service import handling, reading
from kvet_service.access import AsSubmitter, AsViewer
from kvet_service.bodies import ParsedAside
from kvet_service.lab import Lab, TheLab
from kvet_service.routes.jobs import EXAMPLES, LONGEST_WAIT_S, Key
from kvet_service.store import batch_results

log = logging.getLogger(__name__)
router = APIRouter(prefix="/v1/batches", tags=["batches"], route_class=ParsedAside)

Count = Annotated[int, Query(ge=0, le=limits.BATCH_JOBS)]
_EXAMPLES = [
    {
        "shared": {"doubling": EXAMPLES[1]["op"]},
        "jobs": [EXAMPLES[0], EXAMPLES[1] | {"op": {"$shared": "doubling"}}],
    },
    {"jobs": EXAMPLES[1:]},
]


@router.post("", status_code=202, response_model=Batch)
def submit(
    lab: TheLab,
    caller: AsSubmitter,
    request: Annotated[BatchRequest, SkipValidation, Body(examples=_EXAMPLES)],
    key: Key = None,
) -> Response:
    """All of its jobs are stored before this answers, or none is."""
    sent = reading.SentBatch(request)
    batch_id = lab.batches.add(sent.requests(), len(sent.jobs), sent.digest, caller.name, key)
    log.info("batch %s of %d jobs was submitted by %s", batch_id, len(sent.jobs), caller.name)
    lab.scheduler.nudge()
    response = _answer(lab, batch_id)
    response.status_code, response.headers["Location"] = 202, f"{router.prefix}/{batch_id}"
    return response


@router.get("")
def list_batches(
    lab: TheLab,
    _: AsViewer,
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
    before: str | None = None,
    owner: str | None = None,
) -> BatchPage:
    """Newest first, with their totals."""
    return batch_results.page(lab.database, limit, before, owner)


@router.get("/{batch_id}", response_model=Batch)
async def get(
    lab: TheLab,
    _: AsViewer,
    batch_id: str,
    wait: Annotated[float, Query(ge=0)] = 0,
    offset: Count = 0,
    limit: Count = limits.BATCH_JOBS,
) -> Response:
    """With `wait`, answers when its last job ends or after that many seconds, at most 600.

    `offset` and `limit` choose among its jobs. The totals are always of them all.
    """
    deadline = time.monotonic() + min(wait, LONGEST_WAIT_S)
    while time.monotonic() < deadline and (
        job_id := await run_in_threadpool(lab.batches.last_open_job, batch_id)
    ):
        await handling.wait_for_end(lab, job_id, deadline)
    return await run_in_threadpool(_answer, lab, batch_id, offset, limit)


@router.get("/{batch_id}/ranking")
def ranking(
    lab: TheLab,
    _: AsViewer,
    batch_id: str,
    op: str | None = None,
    offset: Count = 0,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
) -> Ranking:
    """The jobs that passed and were timed: op by op, the fastest first."""
    return batch_results.ranking(lab.database, batch_id, offset, limit, op)


@router.post("/{batch_id}/cancel")
def cancel(lab: TheLab, caller: AsSubmitter, batch_id: str) -> BatchSummary:
    """Its jobs that have ended stay as they are."""
    handling.cancel_batch(lab, caller, batch_id)
    return batch_results.summary(lab.database, batch_id)


@router.post("/{batch_id}/resume")
def resume(lab: TheLab, caller: AsSubmitter, batch_id: str) -> BatchSummary:
    """Takes over what an embedded lab on the same database left of a batch when it stopped."""
    handling.require_control(caller, lab.batches.owner(batch_id), "resume a batch")
    lab.batches.resume(batch_id)
    lab.scheduler.nudge()
    return batch_results.summary(lab.database, batch_id)


def _answer(lab: Lab, batch_id: str, offset: int = 0, limit: int | None = None) -> Response:
    """FastAPI would write these megabytes on the event loop."""
    batch = batch_results.batch(lab.database, batch_id, offset, limit)
    return Response(batch.model_dump_json(), media_type="application/json")
