"""GitHub's deliveries, from their arrival until the bot has acted on them."""

from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from kvet_service.github.events import Delivery
from kvet_service.github.reviews import subject_of
from kvet_service.store.bot_lead import Lead
from kvet_service.store.bot_tables import DeliveryRow
from kvet_service.store.database import Database

# Well past the few days in which GitHub lets a delivery be sent again.
REMEMBERED_S = 30 * 86400


class Received(NamedTuple):
    id: str
    delivery: Delivery
    attempts: int


class Inbox:
    def __init__(self, database: Database, lead: Lead, clock: Callable[[], float]) -> None:
        self._database, self._lead, self._clock = database, lead, clock

    def add(self, delivery_id: str, delivery: Delivery) -> bool:
        """False if it came before."""
        line = f"{delivery.repository} {subject_of(delivery.ask.pull, delivery.ask.commit)}"
        with self._database.writing(alone_on=f"delivery {delivery_id}") as session:
            if session.scalar(select(DeliveryRow.id).where(DeliveryRow.id == delivery_id)):
                return False
            session.add(DeliveryRow(id=delivery_id, line=line, body=delivery.model_dump_json()))
        return True

    def due(self) -> list[Received]:
        firsts = select(func.min(DeliveryRow.number)).where(DeliveryRow.done_at.is_(None))
        query = select(DeliveryRow).where(
            DeliveryRow.number.in_(firsts.group_by(DeliveryRow.line)),
            DeliveryRow.due_at <= self._clock(),
        )
        with self._database.reading() as session:
            rows = session.scalars(query.order_by(DeliveryRow.number))
            return [Received(r.id, Delivery.model_validate_json(r.body), r.attempts) for r in rows]

    def postpone(self, delivery_id: str, due_at: float) -> None:
        with self._lead.writing() as session:
            own = update(DeliveryRow).where(DeliveryRow.id == delivery_id)
            session.execute(own.values(due_at=due_at, attempts=DeliveryRow.attempts + 1))


def mark_done(session: Session, delivery_id: str, now: float) -> None:
    session.execute(update(DeliveryRow).where(DeliveryRow.id == delivery_id).values(done_at=now))
    session.execute(delete(DeliveryRow).where(DeliveryRow.done_at < now - REMEMBERED_S))
