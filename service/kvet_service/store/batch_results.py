"""A batch's progress, jobs and ranking. Totals and ranks are read from one index alone."""

import json
from collections import Counter
from typing import Any, get_args

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from kvet_schemas.batches import (
    SPEEDUPS,
    Batch,
    BatchJob,
    BatchPage,
    BatchSummary,
    BatchTotals,
    RankedJob,
    Ranking,
)
from kvet_schemas.jobs import Status, Verdict
from kvet_service.store.batches import find_batch
from kvet_service.store.database import Database
from kvet_service.store.jobs import summary_fields
from kvet_service.store.tables import BatchRow, JobRow


def summary(database: Database, batch_id: str) -> BatchSummary:
    with database.reading() as session:
        return _summary(session, find_batch(session, batch_id))


def batch(database: Database, batch_id: str, offset: int = 0, limit: int | None = None) -> Batch:
    """With `limit` of its jobs, or all, from the position `offset`."""
    query = select(JobRow).where(JobRow.batch == batch_id, JobRow.position >= offset)
    with database.reading() as session:
        # First, so that the jobs are no older than the totals.
        whole = _summary(session, find_batch(session, batch_id))
        rows = session.scalars(query.order_by(JobRow.position).limit(limit))
        return Batch(**dict(whole), jobs=[BatchJob(**_fields(row)) for row in rows])


def page(
    database: Database, limit: int, before: str | None = None, owner: str | None = None
) -> BatchPage:
    """Newest first."""
    query = select(BatchRow).order_by(BatchRow.number.desc()).limit(limit + 1)
    query = query.where(BatchRow.owner == owner) if owner else query
    with database.reading() as session:
        if before:
            query = query.where(BatchRow.number < find_batch(session, before).number)
        rows = session.scalars(query).all()
        batches = [_summary(session, row) for row in rows[:limit]]
    return BatchPage(batches=batches, next=batches[-1].id if len(rows) > limit else None)


def ranking(
    database: Database, batch_id: str, offset: int, limit: int, op: str | None = None
) -> Ranking:
    """Of the jobs that passed and were timed. Each op and card has its own ranks."""
    timed = [JobRow.batch == batch_id, JobRow.status == "finished", JobRow.verdict == "pass"]
    timed += [JobRow.time_us.is_not(None), *([JobRow.op == op] if op else [])]
    rank = func.rank().over(partition_by=(JobRow.op, JobRow.card), order_by=JobRow.time_us)
    query = select(JobRow.number, rank).where(*timed)
    query = query.order_by(JobRow.op, JobRow.card, JobRow.time_us, JobRow.number)
    with database.reading() as session:
        find_batch(session, batch_id)
        ranks = dict(session.execute(query.offset(offset).limit(limit)).all())
        found = session.scalars(select(JobRow).where(JobRow.number.in_(ranks)))
        rows = {row.number: row for row in found}
        return Ranking(
            jobs=[RankedJob(**_fields(rows[number]), rank=rank) for number, rank in ranks.items()],
            total=session.scalar(select(func.count()).where(*timed)) or 0,
        )


def ops(database: Database, batch_id: str) -> dict[str, int]:
    """How many jobs the batch has of each op."""
    query = select(JobRow.op, func.count()).where(JobRow.batch == batch_id).group_by(JobRow.op)
    with database.reading() as session:
        return dict(session.execute(query.order_by(JobRow.op)).all())


def _summary(session: Session, row: BatchRow) -> BatchSummary:
    fields = {name: getattr(row, name) for name in ("id", "owner", "created_at")}
    return BatchSummary(**fields, totals=_totals(session, row.id))


def _totals(session: Session, batch_id: str) -> BatchTotals:
    faster = [func.count().filter(JobRow.speedup > p) for p in (0, *SPEEDUPS)]
    scored = [func.count(JobRow.accepted), func.count().filter(JobRow.accepted.is_(True))]
    query = select(JobRow.status, JobRow.verdict, func.count(), *scored, *faster)
    query = query.where(JobRow.batch == batch_id).group_by(JobRow.status, JobRow.verdict)
    counts: Counter[str | None] = Counter()
    timed, above = 0, []
    for status, verdict, count, with_score, accepted, *sped_up in session.execute(query):
        counts.update({status: count, verdict: count, "scored": with_score, "accepted": accepted})
        if verdict == "pass":
            timed, *above = sped_up
    statuses = {status: counts[status] for status in get_args(Status)}
    jobs = sum(statuses.values())
    return BatchTotals(
        jobs=jobs,
        statuses=statuses,
        verdicts={verdict: counts[verdict] for verdict in get_args(Verdict)},
        correct=counts["pass"],
        accepted=counts["accepted"] if counts["scored"] else None,
        fast_p={f"{p:g}": n / jobs for p, n in zip(SPEEDUPS, above, strict=True)} if timed else {},
    )


def _fields(row: JobRow) -> dict[str, Any]:
    score = {name: getattr(row, name) for name in ("position", "time_us", "speedup")}
    return summary_fields(row) | score | {"cause": row.cause and json.loads(row.cause)}
