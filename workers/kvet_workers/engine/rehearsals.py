"""While a job's checks run, another process starts to compile what the later ones will need."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

from kvet_workers.commands import Rehearse, RunCheck
from kvet_workers.engine.executor import LoadedCandidate

# Of one case, the first of these needs all the binaries that the others do.
_MODES = ("bounds", "eager", "bench", "profile")


def _in_order(checks: Sequence[RunCheck]) -> list[RunCheck]:
    """One for each case. The widest go first, as they take the longest to compile."""
    first = {
        check.case.id: check for mode in _MODES[::-1] for check in checks if check.mode == mode
    }
    return sorted(first.values(), key=lambda check: check.case.shape[-1:], reverse=True)


@contextmanager
def meanwhile(
    parts: Sequence[tuple[LoadedCandidate, list[RunCheck]]],
) -> Iterator[Callable[[], object]]:
    """Yields a function that waits until all is compiled. What is left at the end is dropped."""
    ended = threading.Event()
    with ThreadPoolExecutor(thread_name_prefix="rehearsal") as threads:
        running = [
            threads.submit(candidate.rehearse, Rehearse(ordered), ended.is_set)
            for candidate, checks in parts
            if (ordered := _in_order(checks))
        ]
        try:
            yield lambda: wait(running)
        finally:
            ended.set()
    for each in running:
        each.result()
