"""How a solution does by its benchmark's own rule. A job's verdict does not depend on it."""

from typing import Literal

from pydantic import Field

from kvet_schemas.base import Model
from kvet_schemas.problems.statement import FormatName

Status = Literal[
    "passed", "wrong_shape", "wrong_dtype", "wrong_values", "raised", "timeout", "not_loaded",
    "not_run",
]  # fmt: skip


class Times(Model):
    """Of plain calls, between CUDA events, each after the L2 cache was filled with other data."""

    calls: int
    mean_us: float = Field(gt=0)
    deviation_us: float
    least_us: float
    most_us: float


class CaseScore(Model):
    name: str = Field("", description="Of one of the problem's own cases. KernelBench has one.")
    status: Status
    reason: str | None = None
    trials: int = Field(0, description="The draws of its inputs that passed.")
    absolute_error: float | None = Field(None, description="The greatest, if it is finite.")
    relative_error: float | None = None
    times: Times | None = None
    reference_times: Times | None = None


class Score(Model):
    format: FormatName
    passed: bool | None = Field(description="Null if no case failed, but some did not run.")
    reason: str | None = Field(None, description="Why it did not pass.")
    time_us: float | None = Field(None, description="On a GPU, over the cases that are ranked.")
    reference_us: float | None = None
    speedup: float | None = Field(None, description="`reference_us` over `time_us`.")
    cases: list[CaseScore] = []
