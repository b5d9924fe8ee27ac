"""What every format of problem is read into."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

FormatName = Literal["kernelbench", "gpumode", "flashinfer", "solexec"]
TITLES: dict[FormatName, str] = {
    "kernelbench": "KernelBench",
    "gpumode": "GPU MODE",
    "flashinfer": "FlashInfer-Bench",
    "solexec": "SOL-ExecBench",
}


@dataclass(frozen=True)
class OwnCase:
    """One that the problem itself gives."""

    name: str
    given: dict[str, Any] = field(default_factory=dict)  # for the format's adapter in the harness
    is_test: bool = True  # `quick` runs no others
    is_timed: bool = True


@dataclass(frozen=True)
class Statement:
    format: FormatName
    name: str
    files: dict[str, str]  # that a job's process imports from
    reference: str  # an entry in them
    cases: list[OwnCase]
    given: dict[str, Any] = field(default_factory=dict)  # for the format's adapter in the harness
    ranking: Literal["last", "mean", "geom"] = "geom"  # how the cases' times make one
    captures: frozenset[str] = frozenset()  # the files of tensors that its cases name

    @property
    def op_name(self) -> str:
        return re.sub(r"[^\w.-]", "_", self.name)[:60] or "problem"
