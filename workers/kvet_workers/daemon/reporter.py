"""Sends a job's checks to the service as they end, and keeps its lease alive."""

import logging
import threading
import time
from collections.abc import Callable, Sequence

from kvet_schemas.findings import Finding
from kvet_schemas.jobs import Check
from kvet_schemas.workers import Ending, Lease, Report
from kvet_workers.daemon.lab_client import LabClient, Refused, Unfit, Unreachable

log = logging.getLogger(__name__)

CHECKS_IN_A_REPORT = 50
# Also how soon a cancelled job frees its card.
HEARTBEAT_S = 1.0
# Long enough for the last check and the ending to go in one report.
GATHER_S = 0.02
PATIENCE_S = 300.0


class Reporter:
    def __init__(
        self, client: LabClient, lease: Lease, on_check: Callable[[Check], None] | None = None
    ) -> None:
        self.revoked = threading.Event()
        self.lock = threading.RLock()
        self.compiling: Callable[[], Sequence[str]] = tuple
        self._client, self._lease, self._on_check = client, lease, on_check
        self._checks: list[Check] = []
        self._findings: list[Finding] | None = None
        self._planned = 0
        self._ending: Ending | None = None
        self._batch = CHECKS_IN_A_REPORT
        self._last_word: Report | None = None  # goes instead of all that is still to be sent
        self._news, self._ended = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._send_until_done, name="reporter", daemon=True)
        self._thread.start()

    def plan(self, checks: int) -> None:
        self._planned = checks

    def add(self, check: Check, findings: list[Finding] | None) -> None:
        with self.lock:
            self._checks.append(check)
            self._findings = findings or self._findings
        self._news.set()
        if self._on_check:
            self._on_check(check)

    def give_back(self, fault: str) -> None:
        """The slot is at fault, so nothing that was found counts. Revokes the job once told."""
        self._last_word = Report(fence=self._lease.fence, fault=fault)
        self._news.set()

    def finish(self, findings: list[Finding] | None, ending: Ending) -> None:
        """Returns once the service has it all, or the lease is lost."""
        with self.lock:
            self._findings, self._ending = findings or self._findings, ending
        self._ended.set()
        self._news.set()
        self._thread.join()

    def _send_until_done(self) -> None:
        heard = time.monotonic()
        while not self.revoked.is_set():
            self._news.wait(min(HEARTBEAT_S, self._lease.seconds / 4))
            self._ended.wait(GATHER_S)
            if self.revoked.is_set():
                return  # a job that its worker dropped must run again, not end unfinished
            self._news.clear()
            report = self._next_report()
            try:
                self._client.report(self._lease.job_id, report)
            except (Refused, Unreachable) as error:
                ended = type(error) is Refused  # as when it is cancelled
                level = logging.INFO if ended else logging.WARNING
                log.log(level, "job %s: %s", self._lease.job_id, error)
                if isinstance(error, Unfit) and report is not self._last_word:
                    self._send_less(report, error)
                elif isinstance(error, Refused) or time.monotonic() - heard > PATIENCE_S:
                    self.revoked.set()
                continue
            if report is self._last_word:
                self.revoked.set()
            if report.ending:
                return
            heard = time.monotonic()
            with self.lock:
                del self._checks[: len(report.checks)]
                if self._findings is report.findings:
                    self._findings = None
                if self._checks or self._ending:
                    self._news.set()

    def _send_less(self, refused: Report, error: Unfit) -> None:
        """To run the job again would end the same way."""
        self._batch = len(refused.checks) // 2
        if not (self._batch or self._last_word):
            cause = "a report of its worker was refused, perhaps by a proxy or an older service"
            ending = Ending(error=f"{cause}: {error}")
            self._last_word = Report(
                fence=refused.fence, planned_checks=self._planned, ending=ending
            )
        self._news.set()

    def _next_report(self) -> Report:
        if self._last_word:
            return self._last_word
        with self.lock:
            return Report.model_construct(
                fence=self._lease.fence,
                planned_checks=self._planned,
                waits_for=_waits_for(self.compiling()),
                checks=self._checks[: self._batch],
                findings=self._findings,
                ending=self._ending if len(self._checks) <= self._batch else None,
            )


def _waits_for(binaries: Sequence[str]) -> str | None:
    if not binaries:
        return None
    first, *others = sorted(set(binaries))
    return f"compiling {first[:200]}" + (f", and {len(others)} more" if others else "")
