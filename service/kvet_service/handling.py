"""What the API and the pages both do with a job."""

import logging
from typing import TypeVar

from fastapi import HTTPException

from kvet_schemas.access import Principal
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


def may_cancel(caller: Principal, job: JobSummary) -> bool:
    return caller.role == "admin" or (caller.role == "submitter" and job.owner == caller.name)


def cancel(lab: Lab, caller: Principal, job_id: str) -> None:
    if not may_cancel(caller, lab.jobs.summary(job_id)):
        raise HTTPException(403, "only its owner or an admin may cancel a job")
    lab.jobs.cancel(job_id)
    log.info("job %s: %s asked to cancel it", job_id, caller.name)
    lab.changes.announce(job_id)
