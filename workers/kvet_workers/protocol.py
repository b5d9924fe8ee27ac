"""What the supervisor and a job's process tell each other, as lines of JSON."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue, TypeAdapter

from kvet_schemas.base import Model
from kvet_schemas.cases import Case
from kvet_schemas.findings import Finding, Location
from kvet_schemas.jobs import Engine, Environment
from kvet_schemas.names import DeviceName
from kvet_schemas.ops import OpSpec
from kvet_schemas.requests import Intent

LOAD = "load"  # the mode of a finding made before any check


class Start(Model):
    """Asks the zygote for a process."""

    sandbox_pid: int | None
    directory: str
    env: dict[str, str]
    tool: list[str]  # a command that the process runs under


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
    spent: bool = Field(False, description="The process cannot be trusted with another check.")


Command = Annotated[Load | RunCheck, Field(discriminator="type")]
Reply = Annotated[Ready | Loaded | Launching | Result, Field(discriminator="type")]
commands: TypeAdapter[Command] = TypeAdapter(Command)
replies: TypeAdapter[Reply] = TypeAdapter(Reply)
