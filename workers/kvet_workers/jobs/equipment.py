"""What a slot lends to a job."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from dataclasses import dataclass

from kvet_schemas.jobs import Environment
from kvet_workers.jobs.crew import Crew
from kvet_workers.jobs.venue import Hands, Stop
from kvet_workers.pool import Pool
from kvet_workers.protocol import Load


@dataclass
class Equipment:
    pool: Pool
    environment: Environment
    unusable: Mapping[str, str]
    processes: int
    closer: Executor  # ends processes without holding the job up

    def hire(self, load: Load, stop: Stop) -> Crew:
        return Crew(self.pool, load, stop, self.closer)

    def expect(self, tool: str | None, count: int) -> None:
        self.pool.stock(tool, count)

    def alone(self, stop: Stop) -> AbstractContextManager[None]:
        return self.pool.alone(stop)

    def settle(self, stop: Stop) -> None:
        self.pool.settle(stop)
        self.closer.submit(lambda: None).result()  # the dismissed have left the card

    def disturbances(self, hired: Sequence[Hands]) -> list[str]:
        own = len(self.pool) + sum(hands.size for hands in hired)
        return self.pool.card.disturbances(own) if self.pool.card else []
