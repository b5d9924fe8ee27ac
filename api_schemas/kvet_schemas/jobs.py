"""A job and its results."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from kvet_schemas.base import Model
from kvet_schemas.cases import Case
from kvet_schemas.findings import Finding, Location
from kvet_schemas.modes import MODES
from kvet_schemas.names import DeviceName, PriorityName
from kvet_schemas.requests import JobRequest, Origin
from kvet_schemas.scores import Score

Outcome = Literal["passed", "failed", "skipped", "error"]
Status = Literal["queued", "running", "finished", "cancelled"]
Verdict = Literal["pass", "fail", "incomplete", "error"]
Engine = Literal["gpu", "interpreter", "pytorch"]

PAST_THE_ROOF = 1.15  # a kernel that mostly reads beats a copy by a little


class LaunchCost(Model):
    """The launches of one binary from one line, in one call."""

    name: str
    location: Location | None = None
    share: float = Field(description="Of the call's time on the card.")
    programs: int
    multiprocessors: int = Field(description="The card's.")
    registers: int = Field(description="Of each thread.")
    spills: int = Field(description="The 4-byte words that each thread keeps in memory instead.")
    shared_bytes: int = Field(description="Of each program.")
    occupancy: float | None = Field(
        None, description="The share of a multiprocessor's warps that it can keep there at once."
    )


class Timing(Model):
    subject: Literal["candidate", "baseline", "reference"]
    phase: Literal["forward", "backward"]
    clock: Literal["graph", "events", "cpu", "interpreter"] = Field(
        description="`graph` is device time alone. `interpreter` says nothing about a GPU."
    )
    median_us: float
    low_us: float = Field(description="With `high_us`, a 95% interval for the median.")
    high_us: float
    samples: int
    host_us: float | None = Field(None, description="The host's cost of one call.")
    gb_per_s: float | None = None
    share_of_limit: float | None = Field(None, description="Of the card's measured copy rate.")
    tflop_per_s: float | None = Field(None, description="Over the reference's products.")
    share_of_roofline: float | None = Field(
        None, description="The least time that bytes and arithmetic allow, over its own."
    )
    limited_by: str | None = Field(None, description="A sentence, where the figures support one.")
    launches: list[LaunchCost] = []

    @property
    def share(self) -> float | None:
        """Of whichever limit is the nearer. An older job has only that of the copy rate."""
        return None if self.beats_its_limit else self.share_of_roofline or self.share_of_limit

    @property
    def beats_its_limit(self) -> bool:
        """The reference then does work that a kernel need not, as behind a causal mask."""
        by_bytes = (self.share_of_limit or 0) > PAST_THE_ROOF
        return by_bytes or bool(self.tflop_per_s and self.share_of_roofline is None)


class HotLine(Model):
    location: Location
    share: float = Field(description="Of its launch's samples.")
    stall: str | None = Field(None, description="What warps most often waited for there.")


class LaunchProfile(Model):
    """Nsight Compute's counters for one launch. Each but the duration is a share, from 0 to 1."""

    phase: Literal["forward", "backward"]
    name: str
    duration_us: float
    memory: float | None = Field(None, description="Of the peak of the busiest part of memory.")
    compute: float | None = Field(None, description="Of the peak of the busiest unit of compute.")
    l2_hit_rate: float | None = None
    occupancy: float | None = Field(None, description="As achieved.")
    uncoalesced: float | None = Field(
        None, description="Of its sectors of global memory, those that coalescing would save."
    )
    bank_conflicts: float | None = Field(
        None, description="Of its passes over shared memory, those that conflicts add."
    )
    samples: int = Field(0, description="Of its warps' states.")
    stalls: dict[str, float] = Field({}, description="The main reasons, each with its share.")
    lines: list[HotLine] = []


class Accuracy(Model):
    """What a check that passed has proved about one tensor."""

    tensor: str = Field(description="As a finding's message names it.")
    judged: bool = Field(description="False if zeros would have passed.")
    reason: str | None = Field(None, description="Why it is not judged, unless it is just zero.")
    error: float | None = Field(
        None, description="The root mean square of its errors, over that of the float64 reference."
    )
    pytorch_error: float | None = Field(
        None, description="The same, of the reference when it runs in the case's own dtypes."
    )


class Check(Model):
    """One case in one mode."""

    mode: str
    case: Case
    outcome: Outcome
    reason: str | None = Field(None, description="Why it was skipped or ended in error.")
    engine: Engine | None = Field(
        None, description="What ran: a GPU, Triton's interpreter, or plain PyTorch on a CPU."
    )
    findings: list[Finding] = []
    notes: list[str] = []
    accuracy: list[Accuracy] = []
    timings: list[Timing] = []
    profiles: list[LaunchProfile] = []
    artifacts: dict[str, str] = Field({}, description="An exported graph, a report, a traceback.")
    duration_s: float = 0


class Coverage(Model):
    """A Triton function of the candidate's, and what became of it in a job."""

    name: str
    location: Location
    use: Literal["launched", "called", "never"] = Field(
        "never", description="`called`: a kernel that was launched refers to it."
    )
    judged: list[str] = Field([], description="Autotune configurations whose results were judged.")
    unjudged: list[str] = Field([], description="Those that autotuning could also have picked.")


class Environment(Model):
    device: DeviceName
    card: str
    driver: str | None = None
    memory_bytes: int
    multiprocessors: int
    interpreter: bool
    torch: str
    triton: str
    python: str
    kernelvet: str
    sandbox: bool = False


class JobSummary(Model):
    id: str
    status: Status
    verdict: Verdict | None = None
    reason: str | None = Field(None, description="Why it waits, or why its verdict is not plain.")
    bad_input: bool = Field(
        False, description="It stopped for a mistake in its op or a named case: see `reason`."
    )
    score: Score | None = Field(None, description="For a problem: by its benchmark's own rule.")
    op: str
    entry: str
    owner: str
    seed: int
    origin: Origin = Origin()
    priority: PriorityName = "normal"
    place: int | None = Field(None, description="In the queue, from 1. Lists leave it out.")
    rerun_of: str | None = None
    pruned: bool = Field(False, description="Its sources, log, artifacts and repro are gone.")
    worker: str | None = None
    environment: Environment | None = None
    planned_checks: int = 0
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None

    @property
    def ended(self) -> bool:
        return self.status in ("finished", "cancelled")

    @property
    def explanation(self) -> str | None:
        """The reason, for a report."""
        return f"bad input: {self.reason}" if self.bad_input else self.reason


class Job(JobSummary):
    findings: list[Finding] = []
    checks: list[Check] = []
    coverage: list[Coverage] = []
    time_spent: dict[str, float] = Field({}, description="Seconds in each stage of the job.")
    log: str = Field("", description="What the job's processes printed.")
    request: JobRequest

    @property
    def failing_cases(self) -> list[Case]:
        """The smallest of each error. A candidate that does not load has none."""
        errors = [f for f in self.findings if f.severity == "error" and f.mode in MODES]
        return list({finding.case.id: finding.case for finding in errors if finding.case}.values())


class JobPage(Model):
    jobs: list[JobSummary]
    next: str | None = Field(None, description="Pass as `before` for the next page.")
