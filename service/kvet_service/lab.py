"""The parts of a running service, and how routes get at them."""

from typing import Annotated

from fastapi import Depends, Request

from kvet_service.changes import Changes
from kvet_service.scheduler import Scheduler
from kvet_service.settings import ServiceSettings
from kvet_service.store.database import Database
from kvet_service.store.jobs import Jobs
from kvet_service.store.leases import Leases
from kvet_service.store.tokens import Tokens
from kvet_service.store.workers import Workers


class Lab:
    def __init__(self, settings: ServiceSettings) -> None:
        self.settings = settings
        self.database = Database(settings.url())
        self.database.migrate()
        self.jobs = Jobs(self.database)
        self.leases = Leases(self.database, settings)
        self.workers = Workers(self.database, settings.only_worker)
        self.tokens = Tokens(self.database, settings.token)
        self.changes = Changes()
        self.scheduler = Scheduler(settings, self.leases, self.workers, self.changes)


async def _lab(request: Request) -> Lab:
    lab: Lab = request.app.state.lab
    return lab


TheLab = Annotated[Lab, Depends(_lab)]
