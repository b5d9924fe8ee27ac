"""The table of pending writes to GitHub, and the ids of what they made there."""

from collections.abc import Callable
from typing import NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from kvet_service.github.writes import CommentWrite, Write
from kvet_service.store.bot_lead import Lead
from kvet_service.store.bot_tables import MadeRow, WriteRow
from kvet_service.store.database import Database

_write: TypeAdapter[Write] = TypeAdapter(Write)


class Waiting(NamedTuple):
    number: int
    write: Write
    attempts: int  # before this one


class Outbox:
    def __init__(self, database: Database, lead: Lead, clock: Callable[[], float]) -> None:
        self._database, self._lead, self._clock = database, lead, clock

    def begin_next(self) -> Waiting | None:
        """Counts the attempt first, so that after a crash the write is known to have been tried."""
        firsts = select(func.min(WriteRow.number)).group_by(WriteRow.line)
        due = select(WriteRow).where(WriteRow.number.in_(firsts), WriteRow.due_at <= self._clock())
        with self._database.reading() as session:
            if (row := session.scalar(due.order_by(WriteRow.number).limit(1))) is None:
                return None
        self._update(row.number, attempts=row.attempts + 1)
        return Waiting(row.number, _write.validate_json(row.body), row.attempts)

    def end(self, number: int, retry_at: float | None) -> None:
        if retry_at:
            return self._update(number, due_at=retry_at)
        with self._lead.writing() as session:
            session.execute(delete(WriteRow).where(WriteRow.number == number))
        return None

    def replace(self, number: int, write: Write) -> None:
        self._update(number, body=write.model_dump_json())

    def made(self, key: str) -> int | None:
        with self._database.reading() as session:
            return session.scalar(select(MadeRow.id).where(MadeRow.key == key))

    def remember(self, key: str, made: int | None) -> None:
        with self._lead.writing() as session:
            session.execute(delete(MadeRow).where(MadeRow.key == key))
            session.add_all([MadeRow(key=key, id=made)] if made else [])

    def _update(self, number: int, **values: object) -> None:
        with self._lead.writing() as session:
            session.execute(update(WriteRow).where(WriteRow.number == number).values(values))


def add_write(session: Session, write: Write) -> None:
    if isinstance(write, CommentWrite):
        session.execute(delete(WriteRow).where(WriteRow.line == write.line))
    session.add(WriteRow(line=write.line, body=write.model_dump_json()))
    session.flush()
