import json
import time

from sqlalchemy import delete, select

from kvet_schemas.workers import Heartbeat, Worker
from kvet_service.store.database import Database
from kvet_service.store.tables import WorkerRow

ONLINE_S = 10
FORGOTTEN_S = 3600


class Workers:
    def __init__(self, database: Database, only: str | None) -> None:
        self._database, self._only = database, only

    def beat(self, name: str, heartbeat: Heartbeat) -> None:
        now = time.time()
        with self._database.writing() as session:
            session.merge(WorkerRow(name=name, heartbeat=heartbeat.model_dump_json(), seen_at=now))
            session.execute(delete(WorkerRow).where(WorkerRow.seen_at < now - FORGOTTEN_S))

    def leave(self, name: str) -> None:
        with self._database.writing() as session:
            session.execute(delete(WorkerRow).where(WorkerRow.name == name))

    def known(self) -> list[Worker]:
        with self._database.reading() as session:
            rows = session.scalars(select(WorkerRow).order_by(WorkerRow.name)).all()
        return [
            Worker.model_validate(
                json.loads(row.heartbeat)
                | {
                    "name": row.name,
                    "seen_at": row.seen_at,
                    "online": time.time() < row.seen_at + ONLINE_S,
                }
            )
            for row in rows
            if self._only in (None, row.name)
        ]

    def online(self) -> list[Worker]:
        return [worker for worker in self.known() if worker.online]
