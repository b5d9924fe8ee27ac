"""Wakes the requests that wait on a job."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# Another process of the service may be the one that hears from the worker.
POLL_S = 1.0


class Watch:
    def __init__(self) -> None:
        self._loop, self._event = asyncio.get_running_loop(), asyncio.Event()

    def wake(self) -> None:
        self._loop.call_soon_threadsafe(self._event.set)

    async def change(self, limit_s: float = POLL_S) -> None:
        """Returns when the job may have changed."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._event.wait(), min(limit_s, POLL_S))
        self._event.clear()


class Changes:
    def __init__(self) -> None:
        self._watches: dict[str, list[Watch]] = {}
        self._lock = threading.Lock()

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
