"""Which modes a slot may offer. A sanitizer's tool must first find a fault planted for it."""

import threading
import time
from contextlib import suppress

from kvet_schemas.modes import MODES
from kvet_workers.engine.executor import Interrupted
from kvet_workers.isolation.cards import Card
from kvet_workers.isolation.job_process import Died, JobProcess
from kvet_workers.isolation.launcher import Launcher
from kvet_workers.profiler import tool as profiler
from kvet_workers.sanitizer import proof


def missing_means(launcher: Launcher, card: Card | None) -> dict[str, str]:
    """The modes that lack a card or a program here, each with the reason."""
    reasons = {}
    for name, mode in MODES.items():
        if mode.needs_gpu and card is None:
            reasons[name] = "it needs a GPU"
        elif mode.tool and not launcher.sanitizer:
            reasons[name] = "compute-sanitizer is not installed"
        elif mode.profiler and not launcher.profiler:
            reasons[name] = profiler.NOT_INSTALLED
    return reasons


class ToolProofs:
    """The tools start at once, side by side, and run while the slot warms up."""

    def __init__(self, launcher: Launcher, card: Card | None) -> None:
        self._limit_s = launcher.settings.known_good_s
        tools = proof.TOOLS if launcher.sanitizer else {}
        self._running = {tool: launcher.start_planted_fault(card, tool) for tool in tools}

    def blind(self, stop: threading.Event) -> dict[str, str]:
        """Waits for all, and gives the reason for each tool that does not work."""
        deadline = time.monotonic() + self._limit_s
        try:
            reasons = {
                tool: self._why_blind(tool, process, stop, deadline)
                for tool, process in self._running.items()
            }
        finally:
            self.close()
        return {tool: reason for tool, reason in reasons.items() if reason}

    def close(self) -> None:
        for process in self._running.values():
            process.close()

    def _why_blind(
        self, tool: str, process: JobProcess, stop: threading.Event, deadline: float
    ) -> str | None:
        try:
            with suppress(Died):  # it never becomes ready, but ends
                process.wait_until_ready(
                    lambda: stop.is_set() or (time.monotonic() > deadline and not process.has_ended)
                )
        except Interrupted:
            if stop.is_set():
                raise
            return f"compute-sanitizer did not finish a tiny kernel in {self._limit_s:g} s"
        return proof.why_blind(tool, process.take_output())
