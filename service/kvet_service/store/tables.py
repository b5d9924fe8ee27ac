"""Times are seconds since the epoch. Models are stored as JSON text."""

from sqlalchemy import Double, ForeignKey, Index, Text, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


class Table(DeclarativeBase):
    type_annotation_map = {str: Text, float: Double}


class JobRow(Table):
    __tablename__ = "jobs"
    __table_args__ = (Index("jobs_by_status", "status", "number"),)

    number: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(unique=True)
    owner: Mapped[str]
    op: Mapped[str]
    entry: Mapped[str]
    seed: Mapped[str]
    device: Mapped[str | None]
    only_worker: Mapped[str | None]
    status: Mapped[str]
    verdict: Mapped[str | None]
    reason: Mapped[str | None]
    worker: Mapped[str | None]
    environment: Mapped[str | None]
    fence: Mapped[int] = mapped_column(default=0)
    lease_until: Mapped[float | None]
    planned_checks: Mapped[int] = mapped_column(default=0)
    created_at: Mapped[float]
    started_at: Mapped[float | None]
    finished_at: Mapped[float | None]
    time_spent: Mapped[str] = mapped_column(default="{}", deferred=True, deferred_group="detail")
    findings: Mapped[str] = mapped_column(default="[]", deferred=True, deferred_group="detail")
    request: Mapped[str] = mapped_column(deferred=True, deferred_group="detail")
    log: Mapped[str] = mapped_column(default="", deferred=True, deferred_group="detail")
    repro: Mapped[str | None] = mapped_column(deferred=True)


class CheckRow(Table):
    __tablename__ = "checks"
    __table_args__ = (UniqueConstraint("job_number", "mode", "case_id", name="one_check"),)

    number: Mapped[int] = mapped_column(primary_key=True)
    job_number: Mapped[int] = mapped_column(ForeignKey("jobs.number"))
    mode: Mapped[str]
    case_id: Mapped[str]
    outcome: Mapped[str]
    body: Mapped[str]


class WorkerRow(Table):
    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    heartbeat: Mapped[str]
    seen_at: Mapped[float]


class TokenRow(Table):
    __tablename__ = "tokens"

    name: Mapped[str] = mapped_column(primary_key=True)
    role: Mapped[str]
    digest: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[float]
