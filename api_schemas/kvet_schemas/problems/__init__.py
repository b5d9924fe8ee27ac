"""A public benchmark's problem, as its files were written. Each format has one reader."""

from functools import cached_property
from pathlib import PurePosixPath
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from kvet_schemas.base import Input, unknown
from kvet_schemas.problems import flashinfer, gpumode, kernelbench
from kvet_schemas.problems.statement import Reader, Statement
from kvet_schemas.sources import Files, clean_path

# By the suffix of the problem's file. Reading runs none of its code.
_READERS: dict[str, Reader] = {
    ".py": kernelbench,
    ".yml": gpumode,
    ".yaml": gpumode,
    ".json": flashinfer,
}

FileName = Annotated[str, Field(max_length=400), AfterValidator(clean_path)]


class Problem(Input):
    files: Files = Field(description="Kept apart from the candidate's.")
    file: FileName = Field(description="The one of `files` that states it.")

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if self.file not in self.files:
            raise unknown("file", self.file, list(self.files)[:20])
        _ = self.statement
        return self

    @cached_property
    def statement(self) -> Statement:
        return reader_of(self.file).read(self.file, self.files)


def reader_of(file: str) -> Reader:
    if not (reader := _READERS.get(PurePosixPath(file).suffix.lower())):
        raise ValueError(
            f"{file} is not a problem: give KernelBench's FILE.py, GPU MODE's task.yml, or a "
            "definition's FILE.json"
        )
    return reader
