"""What each method gives: a line, and why it is suspected."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kvet_workers.harness import places
from kvet_workers.harness.places import Place

if TYPE_CHECKING:
    from kvet_schemas.findings import Certainty

Line = tuple[str, int]  # a file's full name, and a number


@dataclass
class Lead:
    location: Place | None
    certainty: Certainty
    evidence: str
    launch: Place | None = None


def running_line() -> Line:
    frame = places.calling_frame()
    return (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)
