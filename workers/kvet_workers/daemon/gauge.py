"""How loaded a slot is. It is read on a thread of its own, as NVML can hang on a broken card."""

import threading
import time

import psutil
import pynvml

from kvet_schemas.workers import Load
from kvet_workers.isolation.cards import Card

EVERY_S, SILENT_S = 2.0, 10.0


class Gauge:
    def __init__(self, card: Card | None, stopping: threading.Event) -> None:
        self._card, self._stopping = card, stopping
        self._load: Load | None = None
        self._answered_at = time.monotonic()
        threading.Thread(target=self._read_until_stopped, name="gauge", daemon=True).start()

    @property
    def silent(self) -> bool:
        return time.monotonic() - self._answered_at > SILENT_S

    @property
    def load(self) -> Load | None:
        return None if self.silent else self._load

    def _read_until_stopped(self) -> None:
        while not self._stopping.is_set():
            try:
                self._load = self._card.load() if self._card else _host_load()
                self._answered_at = time.monotonic()
            except pynvml.NVMLError:
                self._load = None
            self._stopping.wait(EVERY_S)


def _host_load() -> Load:
    busy = min(psutil.cpu_percent() / 100, 1)
    return Load(busy=busy, memory_bytes=psutil.virtual_memory().used)
