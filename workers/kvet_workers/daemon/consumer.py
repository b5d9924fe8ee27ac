"""The Celery side of a worker. A message only calls it to claim; the service picks the job."""

import threading
from collections.abc import Callable
from typing import Any

from celery import shared_task

from kvet_schemas.broker import Broker
from kvet_schemas.workers import CLAIM_TASK, queue_of

# Celery's threads look a task up in the process's default app, whichever app received it.
_listeners: dict[str, Callable[[], None]] = {}


def _claim(task: Any) -> None:
    if listener := _listeners.get(task.request.delivery_info["routing_key"]):
        listener()


shared_task(name=CLAIM_TASK, bind=True, ignore_result=True)(_claim)


class Consumer:
    def __init__(self, broker_url: str, name: str, on_call: Callable[[], None]) -> None:
        self._queue, self._on_call = queue_of(name), on_call
        app = Broker(broker_url)
        in_memory = broker_url.startswith("memory:")
        app.conf.update(
            accept_content=["json"],
            worker_enable_remote_control=False,
            worker_prefetch_multiplier=0,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_transport_options={"polling_interval": 0.005} if in_memory else {},
        )
        self._controller = app.WorkController(
            hostname=name,
            queues=[self._queue],
            pool="threads",
            concurrency=1,
            without_heartbeat=True,
            without_mingle=True,
            without_gossip=True,
        )

    def start(self) -> None:
        _listeners[self._queue] = self._on_call
        threading.Thread(target=self._controller.start, name="celery", daemon=True).start()

    def stop(self) -> None:
        """Returns at once: Celery takes seconds to notice, and holds nothing that matters."""
        if _listeners.pop(self._queue, None):
            threading.Thread(target=self._controller.stop, daemon=True).start()
