"""Which process of the service may talk to GitHub, and when."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy import delete
from sqlalchemy.orm import Session

from kvet_service.store.bot_tables import HoldRow
from kvet_service.store.database import Database

# Longer than a request to GitHub may take, so that no two processes have one under way.
LEAD_S = 60
RENEW_AFTER_S = 10
_LEAD = "lead"


class LeadLost(Exception):
    pass


class Lead:
    def __init__(self, database: Database, clock: Callable[[], float]) -> None:
        self._database, self._clock = database, clock
        self._name, self._until = secrets.token_hex(8), 0.0

    def take(self) -> bool:
        """Takes the lead or renews it, unless another process has it."""
        if self._is_fresh():
            return True
        with self._database.writing(alone_on=_LEAD) as session:
            row, now = session.get(HoldRow, _LEAD), self._clock()
            if row and row.holder != self._name and row.until > now:
                return False
            session.merge(HoldRow(name=_LEAD, holder=self._name, until=now + LEAD_S))
        self._until = now + LEAD_S
        return True

    def keep(self) -> None:
        """Raises LeadLost if another process has had the lead since `take`."""
        if not self._is_fresh():
            with self.writing():
                pass

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """A transaction that a process which froze and lost the lead cannot make."""
        with self._database.writing(alone_on=_LEAD) as session:
            if (row := session.get(HoldRow, _LEAD)) is None or row.holder != self._name:
                self._until = 0
                raise LeadLost("another process of the service took the lead")
            row.until = until = self._clock() + LEAD_S
            yield session
        self._until = until

    def resign(self) -> None:
        self._until = 0
        with self._database.writing(alone_on=_LEAD) as session:
            session.execute(delete(HoldRow).where(HoldRow.holder == self._name))

    def pause(self, installation: int, until: float) -> None:
        with self.writing() as session:
            session.merge(HoldRow(name=f"installation {installation}", until=until))

    def paused_until(self, installation: int) -> float:
        with self._database.reading() as session:
            row = session.get(HoldRow, f"installation {installation}")
            return row.until if row else 0

    def _is_fresh(self) -> bool:
        return self._until - self._clock() > LEAD_S - RENEW_AFTER_S
