"""Calls workers while jobs wait, and takes jobs back from workers that went quiet."""

import logging
import threading
import time

from kvet_schemas.broker import Broker
from kvet_schemas.workers import CLAIM_TASK, queue_of
from kvet_service.changes import Changes
from kvet_service.placement import takers
from kvet_service.settings import ServiceSettings
from kvet_service.store.jobs import Jobs
from kvet_service.store.leases import Leases
from kvet_service.store.queue import Queue
from kvet_service.store.workers import Workers

log = logging.getLogger(__name__)

TICK_S = 1.0
# A burst of submissions makes a few rounds of calls, not one for each job.
LEAST_PAUSE_S = 0.05
CALL_EXPIRES_S = 30


class Scheduler:
    """It calls again on every tick, so a lost message or a lost broker loses nothing."""

    def __init__(
        self,
        settings: ServiceSettings,
        jobs: Jobs,
        queue: Queue,
        leases: Leases,
        workers: Workers,
        changes: Changes,
    ) -> None:
        self._settings, self._jobs, self._queue, self._leases = settings, jobs, queue, leases
        self._workers, self._changes = workers, changes
        self._celery = Broker(settings.broker_url)
        timeouts = {"socket_timeout": 3, "socket_connect_timeout": 3, "max_retries": 0}
        self._celery.conf.update(task_ignore_result=True, broker_transport_options=timeouts)
        self._nudged, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="scheduler", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def nudge(self) -> None:
        self._nudged.set()

    def stop(self) -> None:
        self._stopping.set()
        self._nudged.set()
        self._thread.join(5)

    def ping_broker(self) -> None:
        with self._celery.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)

    def _run(self) -> None:
        # While the service or its database was away, no worker could renew a lease.
        next_expiry = time.monotonic() + self._settings.lease_s
        next_poll, ticked = 0.0, time.monotonic()
        while not self._stopping.is_set():
            self._nudged.clear()
            now, before, ticked = time.time(), ticked, time.monotonic()
            if ticked - before > max(self._settings.lease_s / 2, 1.5 * TICK_S):  # it was frozen
                next_expiry = ticked + self._settings.lease_s
            try:
                if ticked >= next_expiry:
                    for job_id in self._leases.expire(now):
                        log.warning("job %s lost its worker", job_id)
                        self._changes.announce(job_id)
                    next_expiry = time.monotonic() + TICK_S
                if time.monotonic() >= next_poll:
                    self._changes.poll(self._jobs.stamps)
                    next_poll = time.monotonic() + TICK_S
                wanted = self._wanted_workers()
            except Exception as error:
                log.warning("the database does not answer: %s", error)
                next_expiry = time.monotonic() + self._settings.lease_s
            else:
                self._call(wanted)
            self._stopping.wait(LEAST_PAUSE_S)
            self._nudged.wait(TICK_S)

    def _wanted_workers(self) -> set[str]:
        """A job that no slot can take must not keep them all asking."""
        if not (wanted := self._queue.wanted()):
            return set()
        online = self._workers.online()
        return {name for needs in wanted for name in takers(needs, online)}

    def _call(self, workers: set[str]) -> None:
        try:
            for name in workers:
                self._celery.send_task(
                    CLAIM_TASK, queue=queue_of(name), expires=CALL_EXPIRES_S, retry=False
                )
        except Exception as error:
            log.warning("the broker does not answer: %s", error)
