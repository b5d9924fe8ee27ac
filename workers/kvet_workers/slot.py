"""One GPU, or the CPU, running one job at a time."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor

from kvet_schemas.access import FIRST_ADMIN
from kvet_schemas.findings import Finding
from kvet_schemas.modes import MODES
from kvet_schemas.workers import Ending, Lease, Slot
from kvet_workers.cards import Card
from kvet_workers.health import Health
from kvet_workers.job_process import Died
from kvet_workers.jobs.runner import Equipment, JobRunner
from kvet_workers.lab_client import LabClient
from kvet_workers.launcher import Launcher
from kvet_workers.pool import Pool
from kvet_workers.reporter import Reporter

log = logging.getLogger(__name__)


class CannotStart(Exception):
    pass


class SlotRunner:
    def __init__(
        self, index: int, card: Card | None, launcher: Launcher, processes: int, spares: int
    ) -> None:
        self.busy = threading.Lock()
        self._index, self._processes, self._spares = index, processes, spares
        self._pool = Pool(launcher, card, FIRST_ADMIN)
        self._closer = ThreadPoolExecutor(1, "closer")
        self._unusable = {
            name: "it needs a GPU" if card is None else "compute-sanitizer is not installed"
            for name, mode in MODES.items()
            if (mode.needs_gpu and card is None) or (mode.tool and not launcher.sanitizer)
        }
        self._reporter: Reporter | None = None
        self._job_id: str | None = None
        self._abandoned = threading.Event()
        self.health = Health(launcher, card, self._leave_use)
        self._pool.stock(None, max(spares, 1))

    def wait_until_ready(self, stop: threading.Event) -> None:
        """Its first process shows that the slot works, and tells what it is."""
        process = self._pool.peek()
        try:
            found = process.wait_until_ready(stop.is_set)
        except Died as death:
            output = process.take_output()[-3000:]
            raise CannotStart(f"a job's process {death} as it started:\n{output}") from None
        card, sandboxed = self._pool.card, self._pool.launcher.sandboxed
        update: dict[str, object] = {"driver": card and card.driver, "sandbox": sandboxed}
        if card is None:  # so that a case too big for the limit is skipped, not failed
            limit = self._pool.launcher.settings.job_memory_bytes
            update["memory_bytes"] = min(found.memory_bytes, limit)
        self._environment = found.model_copy(update=update)
        self._restock()

    def describe(self) -> Slot:
        modes = [mode for mode in MODES if mode not in self._unusable]
        return Slot(
            index=self._index,
            environment=self._environment,
            modes=modes,
            job_id=self._job_id,
            load=self.health.gauge.load,
            fault=self.health.fault,
        )

    def run(self, lease: Lease, client: LabClient) -> None:
        self.health.begin_job()
        reporter = self._reporter = Reporter(client, lease, self.health.note)
        self._job_id = lease.job_id
        findings, ending = self._work(lease, reporter)
        if ending.error or (ending.out_of_time and not reporter.revoked.is_set()):
            self.health.doubt()
        self.health.settle(reporter.revoked.is_set)
        if fault := self.health.fault:
            reporter.give_back(fault)
        reporter.finish(findings, ending)
        self._job_id = None
        try:
            self._pool.prune(self._closer, self._abandoned.is_set)
        except Exception:
            log.exception("job %s left a cache that cannot be pruned", lease.job_id)
        self._restock()

    def abandon(self) -> None:
        """Drops the job in hand. Its lease runs out, and the service queues it again."""
        self._spares = 0
        self._abandoned.set()
        if self._reporter:
            self._reporter.revoked.set()

    def close(self) -> None:
        self._pool.close()
        self._closer.shutdown()

    def _work(self, lease: Lease, reporter: Reporter) -> tuple[list[Finding] | None, Ending]:
        equipment = Equipment(
            self._pool, self._environment, self._unusable, self._processes, self._closer
        )
        try:
            with self._pool.serving(lease.owner):
                return JobRunner(lease.request, equipment, reporter).run()
        except Exception as error:
            log.exception("job %s broke the worker", lease.job_id)
            return None, Ending(error=f"the worker raised {error!r}")

    def _leave_use(self, fault: str) -> None:
        """Does not wait for the job's own thread, which may be stuck on the card."""
        if self._reporter:
            self._reporter.give_back(fault)
        self._pool.close()  # a spare's context may be dead, even if the card recovers

    def _restock(self) -> None:
        if self.health.fault:
            self._pool.close()
            return
        self._pool.stock(None, self._spares)
        if self._spares and "memcheck" not in self._unusable:
            self._pool.stock("memcheck", 1)
