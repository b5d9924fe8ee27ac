"""Puts a pytest run under watch. Each xdist worker follows its own tests in the shared journal."""

import os
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest
import wrapt

from kvet import project
from kvet.programs import recording, report, starting
from kvet.programs.journal import Faulted, Journal
from kvet_schemas.project import FILE_NAME
from kvet_schemas.trees import SourceError
from kvet_workers.watch_orders import HOOK, WatchOrders


class WatchedSuite:
    def __init__(self, config: pytest.Config, records: bool) -> None:
        self._config = config
        self._is_worker = "PYTEST_XDIST_WORKER" in os.environ and WatchOrders.given() is not None
        self._orders = (self._is_worker and WatchOrders.given()) or self._give_orders(records)
        self._journal = Journal(Path(self._orders.journal))
        self._told: list[str] = []
        wrapt.register_post_import_hook(HOOK, "torch")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Even a test that catches the error, or expects to fail, has overrun."""
        made = yield
        own = (f for f in self._journal.catch_up() if (f.test or "").startswith(f"{item.nodeid} ("))
        if faulted := next(own, None):
            made.outcome, made.longrepr = "failed", _as_text(faulted)
            vars(made).pop("wasxfail", None)
        return made

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._is_worker:
            return
        self._journal.catch_up()
        if self._journal.faults and session.exitstatus in (0, pytest.ExitCode.NO_TESTS_COLLECTED):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if self._orders.records:
            path = project.project_file(None) or self._config.invocation_params.dir / FILE_NAME
            try:
                self._told = recording.record(self._journal, path)
            except SourceError as error:
                self._told, session.exitstatus = [str(error)], pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("kernelvet")
        lines = [_as_text(faulted) for faulted in self._journal.faults if not faulted.test]
        verbose = self._config.get_verbosity() > 0
        lines += map(str, report.summary(self._journal, self._orders.device, verbose))
        for line in (*lines, *self._told):
            terminalreporter.line(line)

    def _give_orders(self, records: bool) -> WatchOrders:
        folder = tempfile.TemporaryDirectory(prefix="kvet-")
        journal, patch = Path(folder.name, "journal"), pytest.MonkeyPatch()
        self._config.add_cleanup(folder.cleanup)
        self._config.add_cleanup(patch.undo)
        orders = WatchOrders(str(journal), starting.device_here(), records, in_tests=True)
        for name, value in starting.environment(orders).items():
            patch.setenv(name, value)
        return orders


def _as_text(faulted: Faulted) -> str:
    return "\n".join(map(str, report.fault(faulted)))
