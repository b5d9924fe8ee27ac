"""The parts of a running service, and how routes get at them."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from fastapi import Depends, Request

from kvet_service.changes import Changes
from kvet_service.github.settings import BotSettings
from kvet_service.metrics import Metrics
from kvet_service.pruner import Pruner
from kvet_service.scheduler import Scheduler
from kvet_service.settings import ServiceSettings
from kvet_service.store.batches import Batches
from kvet_service.store.database import Database
from kvet_service.store.jobs import Jobs
from kvet_service.store.leases import Leases
from kvet_service.store.queue import Queue
from kvet_service.store.tokens import Tokens
from kvet_service.store.workers import Workers

if TYPE_CHECKING:
    from kvet_service.github.bot import Bot


class Lab:
    def __init__(self, settings: ServiceSettings) -> None:
        self.settings = settings
        self.database = Database(settings.url())
        self.database.migrate()
        self.jobs = Jobs(self.database, settings)
        self.batches = Batches(self.database, settings)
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
        self.bot = self.new_bot()

    def start(self) -> None:
        self.scheduler.start()
        self.pruner.start()
        if self.bot:
            self.bot.start()

    def stop(self) -> None:
        if self.bot:
            self.bot.stop()
        self.pruner.stop()
        self.scheduler.stop()
        self.database.engine.dispose()

    def new_bot(self, clock: Callable[[], float] = time.time) -> "Bot | None":
        # The private lab of a `kvet check` may see the same environment as the real one.
        if self.settings.only_worker or not (settings := BotSettings()).github_app_id:
            return None
        from kvet_service.github.bot import Bot
        from kvet_service.github.review_jobs import ReviewJobs

        jobs = ReviewJobs(self.jobs, self.queue, self.workers, self.changes)
        return Bot(settings, self.database, jobs, clock)


async def _lab(request: Request) -> Lab:
    lab: Lab = request.app.state.lab
    return lab


TheLab = Annotated[Lab, Depends(_lab)]
