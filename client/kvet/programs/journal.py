"""What a program's processes have seen. Each appends its events to one file."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from kvet_schemas.base import Model
from kvet_schemas.findings import Finding, Location
from kvet_schemas.jobs import Coverage
from kvet_workers.engine.coverage import Tally


class Target(Model, frozen=True):
    """An `autograd.Function`, a custom op or a launcher."""

    file: str
    module: str
    name: str


class Called(Model):
    event: Literal["call"] = "call"
    target: Target
    call: dict[str, Any]  # not yet held to the limits of a recorded call


class Wrote(Model):
    event: Literal["writes"]
    target: Target
    mutates: list[str]
    overwrites_grad: bool


class Faulted(Model):
    event: Literal["fault"] = "fault"
    finding: Finding
    stack: list[Location] = []
    rank: str | None = None
    test: str | None = None
    call: Called | None = None


class Gap(Model):
    event: Literal["gap"]
    text: str


class Kernel(Coverage):
    event: Literal["kernel"]


Event = Called | Wrote | Faulted | Gap | Kernel
_EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="event")])


class Journal:
    def __init__(self, path: Path) -> None:
        self.path, self._read = path, 0
        self.calls: list[Called] = []
        self.writes: list[Wrote] = []
        self.faults: list[Faulted] = []
        self.gaps: dict[str, None] = {}
        self.kernels = Tally()
        path.touch()

    def catch_up(self) -> list[Faulted]:
        """Returns the faults that are new."""
        with self.path.open("rb") as file:
            file.seek(self._read)
            lines = [line for line in file if line.endswith(b"\n")]
        self._read += sum(map(len, lines))
        known = len(self.faults)
        for event in map(_EVENT.validate_json, lines):
            match event:
                case Called():
                    self.calls.append(event)
                case Wrote():
                    self.writes.append(event)
                case Faulted():
                    self.faults.append(event)
                case Gap():
                    self.gaps[event.text] = None
                case Kernel():
                    self.kernels.add([event])
        return self.faults[known:]
