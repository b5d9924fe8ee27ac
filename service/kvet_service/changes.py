"""Wakes the requests that wait on a job."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

# A job's place in the queue changes without the job. Looking costs queries for each client.
LOOK_AGAIN_S = 20.0


class Watch:
    def __init__(self) -> None:
        self._loop, self._event = asyncio.get_running_loop(), asyncio.Event()

    def wake(self) -> None:
        self._loop.call_soon_threadsafe(self._event.set)

    async def change(self, limit_s: float) -> bool:
        """Waits for the job to change, and says whether it may have."""
        try:
            await asyncio.wait_for(self._event.wait(), min(limit_s, LOOK_AGAIN_S))
        except TimeoutError:
            return False
        self._event.clear()
        return True


class Changes:
    def __init__(self) -> None:
        self._watches: dict[str, list[Watch]] = {}
        self._stamps: dict[str, object] = {}
        self._lock = threading.Lock()

    def poll(self, stamps_of: Callable[[Sequence[str]], dict[str, object]]) -> None:
        """Finds what other processes of the service changed, in one query for all who wait."""
        with self._lock:
            watched = list(self._watches)
        before, self._stamps = self._stamps, stamps_of(watched) if watched else {}
        for job_id, stamp in self._stamps.items():
            if before.get(job_id) != stamp:
                self.announce(job_id)

    def announce(self, job_id: str) -> None:
        with self._lock:
            for watch in self._watches.get(job_id, []):
                watch.wake()

    @contextmanager
    def watching(self, job_id: str) -> Iterator[Watch]:
        watch = Watch()
        with self._lock:
            self._watches.setdefault(job_id, []).append(watch)
        try:
            yield watch
        finally:
            with self._lock:
                self._watches[job_id].remove(watch)
                if not self._watches[job_id]:
                    del self._watches[job_id]
