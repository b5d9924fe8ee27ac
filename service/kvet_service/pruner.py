"""Prunes jobs as they grow old."""

import logging
import threading
import time

from kvet_service.store.database import Database
from kvet_service.store.pruning import prune

log = logging.getLogger(__name__)

IDLE_S = 600
# Between rounds, so that a backlog of years does not slow the lab.
PAUSE_S = 0.2
DAY_S = 86400


class Pruner:
    def __init__(self, database: Database, keep_days: float | None) -> None:
        self._database, self._keep_days = database, keep_days
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="pruner", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(5)

    def _run(self) -> None:
        while self._keep_days and not self._stopping.is_set():
            try:
                count = prune(self._database, time.time() - self._keep_days * DAY_S)
            except Exception as error:
                log.warning("pruning failed: %s", error)
                count = 0
            self._stopping.wait(PAUSE_S if count else IDLE_S)
