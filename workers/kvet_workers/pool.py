"""A slot's spare processes, started ahead of time so that a job need not wait for one."""

import fcntl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from kvet_workers.cards import Card
from kvet_workers.job_process import Died, Interrupted, JobProcess
from kvet_workers.launcher import Launcher


class Pool:
    """A sandbox holds one owner's compile cache, so the spares are for the latest owner."""

    def __init__(self, launcher: Launcher, card: Card | None, owner: str) -> None:
        self.launcher, self.card = launcher, card
        self._owner = owner
        self._spares: list[tuple[str | None, JobProcess]] = []
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._spares)

    def serve(self, owner: str) -> None:
        if owner != self._owner:
            self.close()
            self._owner = owner

    def peek(self) -> JobProcess:
        return self._spares[0][1]

    def take(self, tool: str | None) -> JobProcess:
        with self._lock:
            spare = next((spare for spare in self._spares if spare[0] == tool), None)
            if spare:
                self._spares.remove(spare)
        if spare and spare[1].has_ended:
            spare[1].close()
            return self.take(tool)
        return spare[1] if spare else self.launcher.start(self.card, self._owner, tool)

    def stock(self, tool: str | None, count: int) -> None:
        with self._lock:
            for _ in range(count - sum(kind == tool for kind, _ in self._spares)):
                self._spares.append((tool, self.launcher.start(self.card, self._owner, tool)))

    def settle(self, stop: Callable[[], bool]) -> None:
        """Waits until no spare is still warming up on the card."""
        for _, process in list(self._spares):
            with suppress(Died):
                process.wait_until_ready(stop)

    @contextmanager
    def alone(self, stop: Callable[[], bool]) -> Iterator[None]:
        """Takes turns at timings and huge cases with this user's other labs on the same card."""
        with (self.launcher.cache / f"{self.card.uuid if self.card else 'cpu'}.lock").open(
            "w"
        ) as lock:
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                if stop():
                    raise Interrupted
                time.sleep(0.05)
            yield

    def close(self) -> None:
        with self._lock:
            spares, self._spares = self._spares, []
        for _, process in spares:
            process.close()
