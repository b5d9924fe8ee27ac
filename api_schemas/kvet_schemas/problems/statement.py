"""What every format of problem is read into."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeVar

from pydantic import BaseModel, ValidationError

from kvet_schemas.base import explain

Parsed = TypeVar("Parsed", bound=BaseModel)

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


class Reader(Protocol):
    """A format's module."""

    ENTRY: str  # what a solution's file defines

    def read(self, file: str, files: Mapping[str, str]) -> Statement:
        """Raises ValueError, with the cause, for a malformed problem."""


def validated(model: type[Parsed], data: object, where: str) -> Parsed:
    if not isinstance(data, dict):
        raise ValueError(f"{where} holds no table of keys and values")
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise ValueError(f"{where}: {'; '.join(explain(error.errors()[:3]))}") from None


def case_name(kind: str, number: int, choices: Mapping[str, object]) -> str:
    """Its number keeps it apart from the others, however much of the rest is cut."""
    words = [f"{kind}={number}", *(f"{name}={value}" for name, value in choices.items())]
    return "".join(filter(str.isprintable, " ".join(words)))[:150].strip()
