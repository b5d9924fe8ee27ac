"""What the API and the pages both do with a job or a batch."""

import logging
import time
from typing import TypeVar

from fastapi import HTTPException
from fastapi.concurrency import run_in_threadpool

from kvet_schemas.access import Principal
from kvet_schemas.batches import BatchSummary
from kvet_schemas.jobs import JobSummary
from kvet_service.lab import Lab

log = logging.getLogger(__name__)

Shown = TypeVar("Shown", bound=JobSummary)


def accepted(lab: Lab, job: JobSummary) -> None:
    log.info("job %s was submitted by %s", job.id, job.owner)
    lab.scheduler.nudge()


def explained(lab: Lab, job: Shown) -> Shown:
    if job.status == "queued":
        lab.queue.explain(job, lab.workers.online())
    return job


async def wait_for_end(lab: Lab, job_id: str, deadline: float) -> None:
    with lab.changes.watching(job_id) as watch:
        while (left := deadline - time.monotonic()) > 0:
            if (await run_in_threadpool(lab.jobs.summary, job_id)).ended:
                break
            await watch.change(left)


def may_cancel(caller: Principal, work: JobSummary | BatchSummary) -> bool:
    return _controls(caller, work.owner)


def require_control(caller: Principal, owner: str, action: str) -> None:
    if not _controls(caller, owner):
        raise HTTPException(403, f"only its owner or an admin may {action}")


def _controls(caller: Principal, owner: str) -> bool:
    return caller.role == "admin" or (caller.role == "submitter" and owner == caller.name)


def cancel_batch(lab: Lab, caller: Principal, batch_id: str) -> None:
    """Whoever waits on one of its jobs learns at the scheduler's next poll."""
    require_control(caller, lab.batches.owner(batch_id), "cancel a batch")
    lab.batches.cancel(batch_id)
    log.info("batch %s: %s asked to cancel it", batch_id, caller.name)


def cancel(lab: Lab, caller: Principal, job_id: str) -> None:
    require_control(caller, lab.jobs.summary(job_id).owner, "cancel a job")
    lab.jobs.cancel(job_id)
    log.info("job %s: %s asked to cancel it", job_id, caller.name)
    lab.changes.announce(job_id)
