"""While a job's checks run, another process starts to compile what the later ones will need."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from kvet_schemas.modes import MODES
from kvet_workers.commands import Rehearse, RunCheck
from kvet_workers.engine.executor import LoadedCandidate

FIRST = 12  # checks that go before the widest, so that a first finding comes at once
WIDE = 8192
NEIGHBOURS = 4


class Rehearsals:
    """Of one candidate, one at a time. After one that fails, there are no more."""

    def __init__(self, candidate: LoadedCandidate, are_of_use: bool = True) -> None:
        self._candidate = candidate
        self._thread = ThreadPoolExecutor(1, "rehearsal")
        self._ended = threading.Event()
        if not are_of_use:
            self._ended.set()

    def queue(self, checks: Sequence[RunCheck], is_to_come: Callable[[RunCheck], bool]) -> None:
        def rehearse(planned: RunCheck, check: RunCheck) -> None:
            if is_to_come(planned):
                self._ask(check)

        for planned, check in _in_order(checks):
            self._thread.submit(rehearse, planned, check)

    def begin(self, check: RunCheck | None) -> None:
        """Returns once all of its binaries are being compiled, side by side."""
        if not self._ended.is_set():
            self._thread.submit(self._ask, check).result()

    def wait(self) -> None:
        """Until all is compiled."""
        self.begin(None)

    def close(self) -> None:
        self._ended.set()
        self._thread.shutdown(cancel_futures=True)

    def _ask(self, check: RunCheck | None) -> None:
        command, ended = Rehearse(check, bool(check and _is_timed(check))), self._ended
        if not ended.is_set() and not self._candidate.rehearse(command, ended.is_set):
            ended.set()


def _in_order(checks: Sequence[RunCheck]) -> list[tuple[RunCheck, RunCheck]]:
    """Each with the planned check that it serves. Wide ones take longest, so they go early."""
    needed: dict[object, tuple[RunCheck, RunCheck]] = {}
    calls = [(check, check) for check in checks]
    calls += [(c, replace(c, case=other)) for c in checks for other in c.neighbours[:NEIGHBOURS]]
    for planned, check in calls:
        kind = check.mode == "bounds", _is_timed(check)  # all other modes need the same binaries
        needed.setdefault((kind, check.case.id), (planned, check))

    def urgency(pair: tuple[RunCheck, RunCheck]) -> tuple[bool, bool, int]:
        planned, check = pair
        width = max(check.case.shape[-1:], default=0)
        return _is_timed(check), planned.case is not check.case, -width if width > WIDE else 0

    pairs = list(needed.values())
    return [*pairs[:FIRST], *sorted(pairs[FIRST:], key=urgency)]


def _is_timed(check: RunCheck) -> bool:
    return MODES[check.mode].reach == "timed"
