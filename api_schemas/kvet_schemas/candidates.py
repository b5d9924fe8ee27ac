"""The code that a job checks, with its arguments and environment."""

import re
from typing import Annotated, Self

from pydantic import (
    BeforeValidator,
    Field,
    model_validator,
)

from kvet_schemas import limits
from kvet_schemas.base import Input, added, unknown
from kvet_schemas.names import (
    Argument,
    Identifier,
)
from kvet_schemas.sources import Entry, Files, entry_file

# These decide where and how a job runs, which is the worker's business.
_OUR_VARIABLES = ("TRITON_INTERPRET", "CUDA_VISIBLE_DEVICES")


def _read_env(env: object) -> object:
    """TOML's `1` and `true` mean "1"."""
    if not isinstance(env, dict):
        return env
    for name, value in env.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,99}", str(name)):
            raise ValueError(f"{str(name)[:100]!r} is not the name of an environment variable")
        if name in _OUR_VARIABLES:
            raise ValueError(f"{name} is set by kernelvet; choose with `device` or `card`")
        if "\0" in str(value):
            raise ValueError(f"the value of {name} holds a null character")
    numbers = {n: int(v) if isinstance(v, bool) else v for n, v in env.items()}
    return {n: str(v) if isinstance(v, int | float) else v for n, v in numbers.items()}


Env = Annotated[
    dict[str, Annotated[str, Field(max_length=4096)]],
    Field(max_length=limits.INPUTS),
    BeforeValidator(_read_env),
]


class Candidate(Input):
    files: Files = {}
    entry: Entry = Field(description="FILE.py:NAME in `files`, or an installed module:NAME.")
    args: dict[Identifier, Argument] = Field({}, max_length=limits.INPUTS)
    env: Env = added({}, description="Environment variables, set before it is imported.")
    destination_passing: bool | None = added(
        None, description="A definition's outputs follow its inputs. Null: as its parameters say."
    )

    @model_validator(mode="after")
    def _check_entry(self) -> Self:
        self.require(self.entry)
        return self

    def require(self, entry: str) -> None:
        if (file := entry_file(entry)) and file not in self.files:
            raise unknown("file", file, list(self.files)[:20])
