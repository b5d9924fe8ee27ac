"""Jobs as their owners see them."""

import json
import secrets
import time

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer_group

from kvet_schemas.jobs import Check, Job, JobPage, JobSummary, Status, Verdict
from kvet_schemas.requests import JobRequest
from kvet_service.store.database import Database
from kvet_service.store.tables import CheckRow, JobRow

_PLAIN = (
    "id status verdict reason op entry owner seed worker planned_checks "
    "created_at started_at finished_at"
).split()


class NoSuchJob(LookupError):
    pass


class Jobs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, request: JobRequest, owner: str, only_worker: str | None) -> Job:
        row = JobRow(
            id=secrets.token_hex(6),
            owner=owner,
            op=request.spec.name,
            entry=request.subject.entry,
            seed=str(request.seed),
            device=request.device,
            only_worker=only_worker,
            status="queued",
            request=request.model_dump_json(),
            created_at=time.time(),
        )
        with self._database.writing() as session:
            session.add(row)
        return Job(**dict(_summary(row)), request=request)

    def summary(self, job_id: str) -> JobSummary:
        with self._database.reading() as session:
            return _summary(find(session, job_id))

    def get(self, job_id: str) -> Job:
        with self._database.reading() as session:
            row = find(session, job_id, detailed=True)
            details = {
                "request": json.loads(row.request),
                "findings": json.loads(row.findings),
                "time_spent": json.loads(row.time_spent),
                "log": row.log,
                "checks": [check for _, check in _checks(session, row, 0)],
            }
            return Job.model_validate(dict(_summary(row)) | details)

    def checks_after(self, job_id: str, number: int) -> list[tuple[int, Check]]:
        with self._database.reading() as session:
            return _checks(session, find(session, job_id), number)

    def repro(self, job_id: str) -> str | None:
        with self._database.reading() as session:
            return find(session, job_id).repro

    def page(
        self, limit: int, before: str | None, status: Status | None, verdict: Verdict | None
    ) -> JobPage:
        query = select(JobRow).order_by(JobRow.number.desc()).limit(limit + 1)
        if status:
            query = query.where(JobRow.status == status)
        if verdict:
            query = query.where(JobRow.verdict == verdict)
        with self._database.reading() as session:
            if before:
                query = query.where(JobRow.number < find(session, before).number)
            jobs = [_summary(row) for row in session.scalars(query)]
        return JobPage(jobs=jobs[:limit], next=jobs[limit - 1].id if len(jobs) > limit else None)

    def cancel(self, job_id: str) -> None:
        """A job that has ended stays as it is. A running one's worker learns at its next report."""
        with self._database.writing() as session:
            row = find(session, job_id, locked=True)
            if row.status in ("queued", "running"):
                row.status, row.finished_at, row.reason = "cancelled", time.time(), None


def find(session: Session, job_id: str, locked: bool = False, detailed: bool = False) -> JobRow:
    query = select(JobRow).where(JobRow.id == job_id)
    query = query.with_for_update() if locked else query
    query = query.options(undefer_group("detail")) if detailed else query
    row = session.scalar(query) if job_id.isalnum() else None
    if row is None:
        raise NoSuchJob(job_id)
    return row


def _summary(row: JobRow) -> JobSummary:
    fields = {name: getattr(row, name) for name in _PLAIN}
    environment = row.environment and json.loads(row.environment)
    return JobSummary.model_validate({**fields, "environment": environment})


def _checks(session: Session, row: JobRow, after: int) -> list[tuple[int, Check]]:
    query = select(CheckRow.number, CheckRow.body).order_by(CheckRow.number)
    found = session.execute(query.where(CheckRow.job_number == row.number, CheckRow.number > after))
    return [(number, Check.model_validate_json(body)) for number, body in found]
