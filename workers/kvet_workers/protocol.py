"""What the supervisor and a job's process tell each other.

The process may run in a Python without pydantic. So it gets each command's plain fields, and the
supervisor checks each reply, which is a line of JSON.
"""

import pickle
from types import SimpleNamespace
from typing import Annotated, Literal

from pydantic import BaseModel, Field, JsonValue, TypeAdapter

from kvet_schemas.base import Model
from kvet_schemas.cases import Case
from kvet_schemas.findings import Finding, Location
from kvet_schemas.jobs import Coverage, Engine, Environment
from kvet_schemas.names import DeviceName
from kvet_schemas.ops import OpSpec
from kvet_schemas.requests import Intent

LOAD = "load"  # the mode of a finding made before any check


class Start(Model):
    """Asks the zygote for a process."""

    sandbox_pid: int | None
    directory: str
    env: dict[str, str]
    tool: list[str]  # starts the process anew under a sanitizer, given its channel
    known_good: bool  # it first shows that the device works


class Assignment(Model):
    op: OpSpec
    entry: str
    args: dict[str, JsonValue]
    intent: Intent
    example: Case
    seed: int
    device: DeviceName
    hang_limit_s: float
    long_limit_s: float  # for loading, and for a kernel under a sanitizer
    is_baseline: bool = False
    every_configuration: bool = False  # of an autotuned kernel is judged, not only the winner
    captures: dict[str, str] = {}


class WarmUp(Model):
    """A small check whose result does not matter. It starts CUDA and Triton's driver, and loads
    the PyTorch kernels that every check uses."""

    mode: str
    assignment: Assignment


class Prepare(Model):
    """The first command, which is answered with `Ready`."""

    device: DeviceName
    modules: dict[str, str]  # each mode's file in the harness
    warm_ups: list[WarmUp]
    kernelvet: str


class Load(Model):
    type: Literal["load"] = "load"
    assignment: Assignment
    files: dict[str, str]


class RunCheck(Model):
    type: Literal["check"] = "check"
    mode: str
    case: Case
    neighbours: list[Case] = []
    heavy: bool = False


class Ready(Model):
    type: Literal["ready"] = "ready"
    environment: Environment


class Loaded(Model):
    type: Literal["loaded"] = "loaded"
    fixed_scalars: list[str]
    absent_inputs: list[str]
    optional_inputs: list[str]
    coverage: list[Coverage] = []


class Launching(Model):
    """Sent ahead of a launch under a sanitizer, whose report may be the process's last word."""

    type: Literal["launching"] = "launching"
    name: str
    definition: Location | None
    site: Location | None
    manages_shared_memory: bool = False


class Samples(Model):
    subject: Literal["candidate", "baseline", "reference", "limit"]
    phase: Literal["forward", "backward"]
    clock: Literal["graph", "events", "cpu", "interpreter"]
    bytes: int
    host_us: float | None = None
    us: list[float] = Field(min_length=1)


class Result(Model):
    """Of a check, or of a load that went wrong."""

    type: Literal["result"] = "result"
    findings: list[Finding] = []
    completed: bool = False
    skipped: str | None = None
    error: str | None = None
    engine: Engine | None = None
    notes: list[str] = []
    artifacts: dict[str, str] = {}
    samples: list[Samples] = []
    coverage: list[Coverage] = []
    spent: bool = Field(False, description="The process cannot be trusted with another check.")


Reply = Annotated[Ready | Loaded | Launching | Result, Field(discriminator="type")]
replies: TypeAdapter[Reply] = TypeAdapter(Reply)


def encode(command: Start | Prepare | Load | RunCheck) -> bytes:
    """Pickle goes only this way, from the trusted side. Any Python can read this protocol."""
    return pickle.dumps(plain(command), protocol=4)


def plain(value: object) -> object:
    """With a namespace in the place of each model."""
    if isinstance(value, BaseModel):
        fields = dict(value) | ({"table": value.table} if isinstance(value, OpSpec) else {})
        return SimpleNamespace(**{name: plain(field) for name, field in fields.items()})
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list) else value
