from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Diagnosis:
    subject: str
    # With a `limit`, a lab runs but can do less.
    state: Literal["ok", "limit", "problem"]
    found: str
    remedy: str = ""
