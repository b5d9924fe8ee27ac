"""How a check ends other than by passing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kvet_workers.harness.places import Place

if TYPE_CHECKING:
    from kvet_schemas.findings import Certainty, Kind, Severity


@dataclass(eq=False)
class Fault(Exception):
    """The candidate is wrong. The fields become a finding's."""

    kind: Kind
    message: str
    severity: Severity = "error"
    argument: str | None = None
    location: Place | None = None
    launch: Place | None = None
    certainty: Certainty | None = None
    hint: str | None = None
    access: dict[str, Any] | None = None
    mismatch: dict[str, Any] | None = None

    def __str__(self) -> str:
        lines = [f"{self.kind}: {self.message}"]
        for label, where in (("at", self.location), ("launched at", self.launch)):
            if where:
                lines += [f"  {label} {where}", f"      {where.source}"]
        return "\n".join([*lines, *([f"  {self.hint}"] if self.hint else [])])


class Skip(Exception):
    """The check cannot run here, through no fault of the candidate."""


class Rejected(Skip):
    """The reference raises on this case."""


class Impossible(Skip):
    """The case's choices contradict each other. A size of `needs` may mend that."""

    def __init__(self, reason: str, needs: int = 0) -> None:
        super().__init__(reason)
        self.needs = needs


class TooBig(Skip):
    """The case is past its budget."""


class BadInput(Exception):
    """The op's input function or reference is wrong, and nothing can be said of the candidate."""
