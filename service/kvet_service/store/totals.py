"""Counts of jobs, for metrics."""

from typing import NamedTuple

from sqlalchemy import func, select

from kvet_service.store.database import Database
from kvet_service.store.tables import JobRow


class Totals(NamedTuple):
    by_status: dict[str, int]
    by_verdict: dict[str | None, int]
    oldest_queued_at: float | None


def totals(database: Database) -> Totals:
    statuses = select(JobRow.status, func.count()).group_by(JobRow.status)
    verdicts = select(JobRow.verdict, func.count()).group_by(JobRow.verdict)
    oldest = select(func.min(JobRow.created_at)).where(JobRow.status == "queued")
    with database.reading() as session:
        return Totals(
            dict(session.execute(statuses).all()),
            dict(session.execute(verdicts).all()),
            session.scalar(oldest),
        )
