"""A review's jobs in the lab. Each has a key, so a step that is repeated makes no second job."""

import hashlib
import logging

from pydantic import ValidationError

from kvet_schemas.jobs import Job, JobSummary
from kvet_schemas.requests import JobRequest, Origin
from kvet_service.changes import Changes
from kvet_service.github.reviews import Review
from kvet_service.store.jobs import Jobs
from kvet_service.store.queue import Queue
from kvet_service.store.workers import Workers

log = logging.getLogger(__name__)


class ReviewJobs:
    def __init__(self, jobs: Jobs, queue: Queue, workers: Workers, changes: Changes) -> None:
        self._jobs, self._queue, self._workers = jobs, queue, workers
        self._changes = changes

    def submit(self, review: Review, request: JobRequest, extra: bool, commit: str | None) -> str:
        origin = Origin(
            kernel=request.origin.kernel,
            repository=review.repository,
            commit=commit,
            pull_request=review.pull,
        )
        request = request.model_copy(update={"origin": origin, "untrusted": review.untrusted})
        digest = hashlib.sha256(request.model_dump_json().encode()).hexdigest()
        key = f"{review.id if extra else review.round}:{digest}"
        job = self._jobs.add(request, review.owner, key)
        log.info("job %s is for %s of %s", job.id, review.subject, review.repository)
        return job.id

    def submit_for_base(self, review: Review, job: Job, extra: bool) -> str | None:
        """The same checks of the base's code. None if there is none, or it lacks the reference."""
        if job.request.baseline is None:
            return None
        changes = {"candidate": job.request.baseline, "baseline": None}
        try:
            request = JobRequest.model_validate(dict(self._jobs.request_of(job.id)) | changes)
        except ValidationError:
            return None
        return self.submit(review, request, extra, review.base)

    def summary(self, job_id: str) -> JobSummary:
        return self._jobs.summary(job_id)

    def get(self, job_id: str) -> Job:
        if (job := self._jobs.get(job_id)).status == "queued":
            self._queue.explain(job, self._workers.online())
        return job

    def cancel(self, review: Review, spared_round: str | None = None) -> None:
        """By their keys, which also finds those of a step that did not end."""
        for start in {review.id, review.round} - {spared_round}:
            for job_id in self._jobs.open_jobs(review.owner, f"{start}:"):
                self._jobs.cancel(job_id)
                self._changes.announce(job_id)
