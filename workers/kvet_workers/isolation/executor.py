"""What a slot lends to a job."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass

from kvet_schemas.jobs import Environment
from kvet_workers.commands import Contest, Load
from kvet_workers.engine.executor import LoadedCandidate, Stop
from kvet_workers.isolation.job_processes import JobProcesses
from kvet_workers.isolation.pairs import Pairs
from kvet_workers.isolation.pool import Pool


@dataclass
class SlotExecutor:
    pool: Pool
    environment: Environment
    unusable: Mapping[str, str]
    processes: int
    closer: ThreadPoolExecutor  # ends processes without holding the job up
    survives_crashes: bool = True

    def open(self, load: Load, stop: Stop) -> JobProcesses:
        if isinstance(load, Contest):
            return Pairs(self.pool, load, stop, self.closer)
        return JobProcesses(self.pool, load, stop, self.closer)

    def alone(self, stop: Stop) -> AbstractContextManager[None]:
        return self.pool.alone(stop)

    def settle(self, stop: Stop) -> None:
        self.pool.settle(stop)
        self.closer.submit(lambda: None).result()  # the dismissed have left the card

    def disturbances(self, candidates: Sequence[LoadedCandidate]) -> list[str]:
        own = len(self.pool) + sum(candidate.size for candidate in candidates)
        return self.pool.card.disturbances(own) if self.pool.card else []
