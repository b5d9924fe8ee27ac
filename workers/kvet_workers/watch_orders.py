"""What `kvet run` and `pytest --kvet` tell each process of a program, through its environment."""

import json
import os
from dataclasses import asdict, dataclass
from typing import Self

VARIABLE = "KVET_WATCH_ORDERS"
HOOK = "kvet_workers.harness.program.watcher:start"  # to be called once torch is imported


@dataclass(frozen=True)
class WatchOrders:
    journal: str  # the file that they all append to
    device: str
    records: bool = False
    seeks_nans: bool = False
    poisons: bool = False
    in_tests: bool = False  # a fault then fails one test, and does not end the process

    @classmethod
    def given(cls) -> Self | None:
        return cls(**json.loads(text)) if (text := os.environ.get(VARIABLE)) else None

    @property
    def environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self))}
