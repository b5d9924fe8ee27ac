"""Stores, cancels and resumes batches. Their jobs run as any others do."""

import json
import secrets
import time
from collections.abc import Iterable, Iterator
from typing import Any

from sqlalchemy import ColumnElement, insert, select, update
from sqlalchemy.orm import Session

from kvet_schemas import sharing
from kvet_schemas.requests import JobRequest
from kvet_service.settings import ServiceSettings
from kvet_service.store.database import Database
from kvet_service.store.jobs import QueueFull, count_queued, new_columns
from kvet_service.store.tables import BatchRow, JobRow, SharedPartRow

ROWS_AT_ONCE = 500  # so that no statement outlasts the patience with PostgreSQL


class NoSuchBatch(LookupError):
    pass


class BatchKeyReused(Exception):
    pass


class Batches:
    def __init__(self, database: Database, settings: ServiceSettings) -> None:
        self._database, self._settings = database, settings

    def add(
        self, requests: Iterable[JobRequest], count: int, digest: str, owner: str, key: str | None
    ) -> str:
        """Stores all `count` jobs or none, and gives the batch's id.

        `requests` is slow to read, so is left unread if the key was used or there is no room.
        """
        batch = BatchRow(
            id=secrets.token_hex(6),
            owner=owner,
            idempotency_key=key,
            digest=digest,
            created_at=time.time(),
        )
        with self._database.reading() as session:
            if earlier := self._admit(session, batch, count):
                return earlier
        jobs, parts = self._rows(batch, requests)
        with self._database.writing(alone_on=f"batches of {owner}") as session:
            if earlier := self._admit(session, batch, count):
                return earlier
            session.add(batch)
            session.flush()
            for table, rows in ((SharedPartRow, parts), (JobRow, jobs)):
                for start in range(0, len(rows), ROWS_AT_ONCE):
                    some = rows[start : start + ROWS_AT_ONCE]
                    session.connection().execute(insert(table), some)
        return batch.id

    def _admit(self, session: Session, new: BatchRow, count: int) -> str | None:
        """The id of the batch that its key made before, if any."""
        same = (BatchRow.owner == new.owner) & (BatchRow.idempotency_key == new.idempotency_key)
        if new.idempotency_key and (earlier := session.scalar(select(BatchRow).where(same))):
            if earlier.digest != new.digest:
                raise BatchKeyReused(earlier.id)
            return earlier.id
        queued = count_queued(session, new.owner, self._settings.only_worker, in_batch=True)
        if queued + count > (limit := self._settings.batched_per_user):
            raise QueueFull(
                f"{new.owner} has {queued:,} jobs queued in batches, "
                f"and {count:,} more are past the limit of {limit:,}"
            )
        return None

    def _rows(
        self, batch: BatchRow, requests: Iterable[JobRequest]
    ) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        jobs: list[dict[str, Any]] = []

        def noted() -> Iterator[sharing.Fields]:
            for position, request in enumerate(requests):
                place = {"in_batch": True, "batch": batch.id, "position": position}
                jobs.append(new_columns(request, batch.owner, self._settings.only_worker) | place)
                yield json.loads(request.model_dump_json())

        referring, shared = sharing.packed(noted())
        for job, request in zip(jobs, referring, strict=True):
            job["request"] = json.dumps(request)
        return jobs, [
            {"batch": batch.id, "name": name, "part": json.dumps(part)}
            for name, part in shared.items()
        ]

    def owner(self, batch_id: str) -> str:
        with self._database.reading() as session:
            return find_batch(session, batch_id).owner

    def last_open_job(self, batch_id: str) -> str | None:
        with self._database.reading() as session:
            query = select(JobRow.id).where(_open_in(find_batch(session, batch_id).id))
            return session.scalar(query.order_by(JobRow.position.desc()).limit(1))

    def cancel(self, batch_id: str) -> None:
        ended = {"status": "cancelled", "finished_at": time.time(), "reason": None}
        with self._database.writing(alone_on=f"batch {batch_id}") as session:
            session.connection().execute(update(JobRow).where(_open_in(batch_id)).values(ended))

    def resume(self, batch_id: str) -> None:
        """Its jobs that were another embedded lab's, on the same database, become this lab's."""
        left = update(JobRow).where(_open_in(batch_id), JobRow.only_worker.is_not(None))
        released = left.where(JobRow.lease_until == 0)
        with self._database.writing(alone_on=f"batch {batch_id}") as session:
            session.connection().execute(released.values(status="queued"))
            session.connection().execute(left.values(only_worker=self._settings.only_worker))


def find_batch(session: Session, batch_id: str) -> BatchRow:
    query = select(BatchRow).where(BatchRow.id == batch_id)
    if (row := session.scalar(query) if batch_id.isalnum() else None) is None:
        raise NoSuchBatch(batch_id)
    return row


def _open_in(batch_id: str) -> ColumnElement[bool]:
    return (JobRow.batch == batch_id) & JobRow.status.in_(["queued", "running"])
