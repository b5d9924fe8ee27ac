"""Prometheus metrics. Those of jobs and slots come from SQL, so every process gives the same."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kvet_schemas.jobs import Status, Verdict
from kvet_schemas.workers import Slot, Worker
from kvet_service.store.database import Database
from kvet_service.store.totals import totals
from kvet_service.store.workers import Workers


class Metrics(Collector):
    def __init__(self, database: Database, workers: Workers) -> None:
        self._database, self._workers = database, workers
        self._registry = CollectorRegistry()
        self._registry.register(self)
        self.requests = Histogram(
            "kvet_http_request_seconds",
            "Time until this process begins its answer.",
            ["route", "status"],
            registry=self._registry,
        )

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        found = totals(self._database)
        jobs = GaugeMetricFamily("kvet_jobs", "Stored jobs.", labels=["status"])
        for status in get_args(Status):
            jobs.add_metric([status], found.by_status.get(status, 0))
        verdicts = CounterMetricFamily("kvet_verdicts", "Finished jobs.", labels=["verdict"])
        for verdict in get_args(Verdict):
            verdicts.add_metric([verdict], found.by_verdict.get(verdict, 0))
        waited = time.time() - found.oldest_queued_at if found.oldest_queued_at else 0
        oldest = GaugeMetricFamily("kvet_oldest_queued_seconds", "Age of the oldest.", waited)
        slots = GaugeMetricFamily("kvet_slots", "Slots of known workers.", labels=["card", "state"])
        states = Counter(
            (slot.environment.card, _state(worker, slot))
            for worker in self._workers.known()
            for slot in worker.slots
        )
        for labels, count in states.items():
            slots.add_metric(labels, count)
        yield from (jobs, verdicts, oldest, slots)


def _state(worker: Worker, slot: Slot) -> str:
    if not worker.online:
        return "offline"
    if slot.fault:
        return "faulty"
    return "busy" if slot.job_id else "drained" if worker.draining else "idle"


class Timed:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._requests = app, metrics.requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.monotonic()

        async def timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                # By name and not by path, so that callers cannot make series without end.
                route = getattr(scope.get("route"), "name", "none")
                self._requests.labels(route, message["status"]).observe(time.monotonic() - start)
            await send(message)

        await self._app(scope, receive, timed)
