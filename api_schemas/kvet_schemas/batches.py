"""Many jobs that are sent, followed and scored as one."""

from datetime import datetime
from typing import Any

from pydantic import Field

from kvet_schemas import limits
from kvet_schemas.base import Input, Model
from kvet_schemas.findings import Kind, Location
from kvet_schemas.jobs import JobSummary, Status, Verdict
from kvet_schemas.requests import JobRequest

SPEEDUPS = (0.5, 1, 1.5, 2)  # the p of fast_p


class BatchRequest(Input):
    jobs: list[JobRequest] = Field(min_length=1, max_length=limits.BATCH_JOBS)
    shared: dict[str, Any] = Field(
        {},
        description="What several jobs have in common, by any name. In a job, "
        '`{"$shared": NAME}` stands for a whole field, or for one file or capture.',
    )


class Cause(Model):
    """The first finding that fails a job."""

    kind: Kind
    message: str
    location: Location | None = None


class BatchJob(JobSummary):
    position: int = Field(description="In the order sent, from 0.")
    cause: Cause | None = None
    time_us: float | None = Field(
        None,
        description="If it passed and was timed: its score's, or its cases' geometric mean.",
    )
    speedup: float | None = Field(None, description="Likewise, the reference's time over its own.")


class BatchTotals(Model):
    jobs: int
    statuses: dict[Status, int]
    verdicts: dict[Verdict, int]
    correct: int = Field(description="The jobs that passed.")
    accepted: int | None = Field(
        description="Those that passed their benchmark's own rule. Null while none has a score."
    )
    fast_p: dict[str, float] = Field(
        description="For each p, the share of all jobs that passed with a speed-up above p. "
        "Empty while no job has a speed-up."
    )

    @property
    def open(self) -> int:
        return self.statuses["queued"] + self.statuses["running"]


class BatchSummary(Model):
    id: str
    owner: str
    created_at: datetime
    totals: BatchTotals

    @property
    def ended(self) -> bool:
        return not self.totals.open


class Batch(BatchSummary):
    jobs: list[BatchJob] = Field(description="In the order sent.")


class BatchPage(Model):
    batches: list[BatchSummary]
    next: str | None = Field(None, description="Pass as `before` for the next page.")


class RankedJob(BatchJob):
    rank: int = Field(description="Among the batch's jobs of one op on one card, from 1.")


class Ranking(Model):
    jobs: list[RankedJob] = Field(description="Op by op, the fastest first.")
    total: int = Field(description="On all pages.")
