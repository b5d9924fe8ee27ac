"""The parts of a running service, and how routes get at them."""

from typing import Annotated

from fastapi import Depends, Request

from kvet_service.changes import Changes
from kvet_service.metrics import Metrics
from kvet_service.pruner import Pruner
from kvet_service.scheduler import Scheduler
from kvet_service.settings import ServiceSettings
from kvet_service.store.database import Database
from kvet_service.store.jobs import Jobs
from kvet_service.store.leases import Leases
from kvet_service.store.queue import Queue
from kvet_service.store.tokens import Tokens
from kvet_service.store.workers import Workers


class Lab:
    def __init__(self, settings: ServiceSettings) -> None:
        self.settings = settings
        self.database = Database(settings.url())
        self.database.migrate()
        self.jobs = Jobs(self.database, settings)
        self.queue = Queue(self.database, settings.only_worker)
        self.leases = Leases(self.database, settings, self.queue)
        self.workers = Workers(self.database, settings.only_worker)
        self.tokens = Tokens(self.database, settings.token)
        self.changes = Changes()
        self.scheduler = Scheduler(
            settings, self.jobs, self.queue, self.leases, self.workers, self.changes
        )
        self.pruner = Pruner(self.database, settings.keep_days)
        self.metrics = Metrics(self.database, self.workers)

    def start(self) -> None:
        self.scheduler.start()
        self.pruner.start()

    def stop(self) -> None:
        self.pruner.stop()
        self.scheduler.stop()
        self.database.engine.dispose()


async def _lab(request: Request) -> Lab:
    lab: Lab = request.app.state.lab
    return lab


TheLab = Annotated[Lab, Depends(_lab)]
