"""One GPU, or the CPU, running one job at a time."""

import logging
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from kvet_schemas.access import FIRST_ADMIN
from kvet_schemas.features import FEATURES
from kvet_schemas.findings import Finding
from kvet_schemas.jobs import Check, Environment
from kvet_schemas.modes import MODES
from kvet_schemas.workers import Ending, Lease, Slot
from kvet_workers import engine
from kvet_workers.commands import DISK_IS_FULL
from kvet_workers.daemon.health import Health
from kvet_workers.daemon.lab_client import LabClient
from kvet_workers.daemon.reporter import Reporter
from kvet_workers.daemon.room import lack_of_room
from kvet_workers.daemon.tools import ToolProofs, missing_means
from kvet_workers.isolation.cards import Card
from kvet_workers.isolation.executor import SlotExecutor
from kvet_workers.isolation.job_process import Died, JobProcess
from kvet_workers.isolation.launcher import Launcher
from kvet_workers.isolation.pool import Pool

log = logging.getLogger(__name__)


class CannotStart(Exception):
    pass


class SlotRunner:
    def __init__(
        self,
        index: int,
        card: Card | None,
        launchers: Mapping[str | None, Launcher],
        processes: int,
        spares: int,
    ) -> None:
        """`launchers` has one for each named Python, and under None the one for other jobs."""
        self._launchers, launcher = launchers, launchers[None]
        self._environments: dict[str | None, Environment] = {}
        self.called = threading.Event()
        self._index, self._processes, self._spares = index, processes, spares
        self._pool = Pool(launcher, card, FIRST_ADMIN)
        self._closer = ThreadPoolExecutor(1, "closer")
        self._unusable = missing_means(launcher, card)
        self._reporter: Reporter | None = None
        self._job_id: str | None = None
        self._cache = launcher.cache
        self._lack: str | None = None  # of room, as something went wrong in the job in hand
        self._abandoned = threading.Event()
        self.health = Health(launcher, card, self._leave_use)
        self._pool.stock(None, max(spares, 1))
        self._proofs = ToolProofs(launcher, card)

    def wait_until_ready(self, stop: threading.Event) -> None:
        """A first process in each Python shows that the slot works, and tells what it is."""
        for name, launcher in self._launchers.items():
            process = launcher.start_known_good(self._pool.card) if name else self._pool.peek()
            try:
                self._environments[name] = self._environment(launcher, process, stop)
            finally:
                if name:
                    process.close()
        for tool, reason in self._proofs.blind(stop).items():
            log.warning("%s is not offered: %s", tool, reason)
            self._unusable[tool] = reason
        self._restock()

    @property
    def fault(self) -> str | None:
        """Why it takes no job."""
        return self.health.fault or lack_of_room(self._cache)

    def describe(self) -> Slot:
        modes = [mode for mode in MODES if mode not in self._unusable]
        return Slot(
            index=self._index,
            environment=self._environments[None],
            pythons={name: found for name, found in self._environments.items() if name},
            modes=modes,
            features=sorted(FEATURES),
            job_id=self._job_id,
            load=self.health.gauge.load,
            fault=self.fault,
        )

    def run(self, lease: Lease, client: LabClient) -> None:
        reporter = self._reporter = Reporter(client, lease, self._note)
        self._job_id, self._lack = lease.job_id, None
        if self._abandoned.is_set():  # while it was being claimed
            reporter.revoked.set()
        with self.health.over_job(lease.request.timeout_s):
            findings, ending = self._work(lease, reporter)
        if ending.error:
            self._lack = self._lack or lack_of_room(self._cache)
        if ending.error or (ending.out_of_time and not reporter.revoked.is_set()):
            self.health.doubt()
        self.health.settle(reporter.revoked.is_set)
        if fault := self.health.fault or self._lack:
            reporter.give_back(fault)
        reporter.finish(findings, ending)
        self._job_id = None
        try:
            self._pool.prune(self._closer, self._abandoned.is_set)
        except Exception:
            log.exception("job %s left a cache that cannot be pruned", lease.job_id)
        self._restock()

    def abandon(self) -> None:
        """Drops the job in hand. The service queues it again."""
        self._spares = 0
        self._abandoned.set()
        if self._reporter:
            self._reporter.revoked.set()

    def close(self) -> None:
        self._proofs.close()
        self._pool.close()
        self._closer.shutdown()

    def _note(self, check: Check) -> None:
        if check.outcome == "error" and not self._lack:
            # There may be room again by now.
            self._lack = lack_of_room(self._cache) or (
                DISK_IS_FULL if check.reason == DISK_IS_FULL else None
            )
        self.health.note(check)

    def _environment(
        self, launcher: Launcher, process: JobProcess, stop: threading.Event
    ) -> Environment:
        try:
            found = process.wait_until_ready(stop.is_set)
        except Died as death:
            output = process.take_output()[-3000:]
            what = f"a job's process in {launcher.python.executable}"
            raise CannotStart(f"{what} {death} as it started:\n{output}".rstrip(":\n")) from None
        card = self._pool.card
        update: dict[str, object] = {"driver": card and card.driver, "sandbox": launcher.sandboxed}
        if card is None:  # so that a case too big for the limit is skipped, not failed
            update["memory_bytes"] = min(found.memory_bytes, launcher.settings.job_memory_bytes)
        return found.model_copy(update=update)

    def _work(self, lease: Lease, reporter: Reporter) -> tuple[list[Finding] | None, Ending]:
        request, python = lease.request, lease.request.python or None
        try:
            launcher, environment = self._launchers[python], self._environments[python]
            if request.untrusted and not launcher.sandboxed:
                return None, Ending(error="an untrusted job came to a worker with no sandbox")
            executor = SlotExecutor(
                self._pool, environment, self._unusable, self._processes, self._closer
            )
            with self._pool.serving(lease.owner if request.keeps_cache else None, launcher):
                return engine.run(request, executor, reporter)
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
