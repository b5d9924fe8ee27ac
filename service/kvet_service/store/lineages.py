"""A kernel across jobs. It goes by its repository and its name, or else its entry."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from kvet_schemas.jobs import JobSummary
from kvet_service.store.database import Database
from kvet_service.store.jobs import find, summary_of
from kvet_service.store.results import BriefCheck, brief_check
from kvet_service.store.tables import CheckRow, JobRow

JOBS_ON_A_PAGE = 60
# Of one job's timed cases. Its own page has them all.
MOST_CASES = 40


class Kernel(NamedTuple):
    name: str
    jobs: int
    latest: JobSummary


class TimedJob(NamedTuple):
    job: JobSummary
    checks: list[BriefCheck]


class TimedJobs(NamedTuple):
    jobs: list[TimedJob]
    earlier: str | None  # to pass as `before`, if there are older ones


def kernels(database: Database, limit: int, containing: str = "") -> list[Kernel]:
    """Those with the latest jobs first."""
    latest = func.max(JobRow.number)
    query = select(latest, func.count()).group_by(JobRow.lineage, JobRow.repository)
    if containing:
        names = (JobRow.lineage, JobRow.repository)
        named, kept = (name.icontains(containing, autoescape=True) for name in names)
        query = query.having(named | kept)
    with database.reading() as session:
        counts = dict(session.execute(query.order_by(latest.desc()).limit(limit)).all())
        rows = select(JobRow).where(JobRow.number.in_(counts)).order_by(JobRow.number.desc())
        return [
            Kernel(row.lineage, counts[row.number], summary_of(row))
            for row in session.scalars(rows)
        ]


def timed_jobs(
    database: Database, repository: str | None, name: str, before: str | None
) -> TimedJobs:
    """The kernel's latest jobs in which `bench` has run, the oldest code first."""
    bench = (CheckRow.mode == "bench") & CheckRow.outcome.in_(["passed", "failed"])
    timed = select(CheckRow.number).where(bench, CheckRow.job_number == JobRow.number).exists()
    own = (JobRow.lineage == name) & (JobRow.repository == repository)
    query = select(JobRow).where(own, timed)
    with database.reading() as session:
        if before:
            query = query.where(JobRow.number < find(session, before).number)
        rows = session.scalars(query.order_by(JobRow.number.desc()).limit(JOBS_ON_A_PAGE + 1)).all()
        rows, older = rows[:JOBS_ON_A_PAGE], rows[JOBS_ON_A_PAGE:]
        ordered = _by_age_of_code(session, own, rows)
        found = {row.number: TimedJob(summary_of(row), []) for row in ordered}
        checks = select(CheckRow.job_number, CheckRow.number, CheckRow.body)
        checks = checks.where(bench, CheckRow.job_number.in_(found)).order_by(CheckRow.number)
        for job_number, number, body in session.execute(checks):
            if len(found[job_number].checks) < MOST_CASES:
                found[job_number].checks.append(brief_check(number, body))
    return TimedJobs(list(found.values()), rows[-1].id if older else None)


def _by_age_of_code(
    session: Session, own: ColumnElement[bool], rows: Sequence[JobRow]
) -> list[JobRow]:
    """A rerun stands beside the first job of its commit, or else beside the job that it repeats."""
    commits = select(JobRow.commit, func.min(JobRow.number)).group_by(JobRow.commit)
    commits = commits.where(own, JobRow.commit.in_({row.commit for row in rows}))
    repeated = select(JobRow.id, JobRow.number).where(JobRow.id.in_({r.rerun_of for r in rows}))
    by_commit, by_id = (dict(session.execute(query).all()) for query in (commits, repeated))
    for row in reversed(rows):
        by_id[row.id] = by_commit.get(row.commit) or by_id.get(row.rerun_of) or row.number
    return sorted(rows, key=lambda row: (by_id[row.id], row.number))
