"""A public benchmark's problem, as its files were written. Each format has one reader."""

from functools import cached_property
from pathlib import PurePosixPath
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from kvet_schemas.base import Input, unknown
from kvet_schemas.problems import kernelbench
from kvet_schemas.problems.statement import Statement
from kvet_schemas.sources import Files, clean_path

# By the suffix of the problem's file. Reading runs none of its code.
READERS = {".py": kernelbench}
MOST_BYTES = 2**20  # of a file that is parsed

FileName = Annotated[str, Field(max_length=400), AfterValidator(clean_path)]


class Problem(Input):
    files: Files = Field(description="Kept apart from the candidate's.")
    file: FileName = Field(description="The one of `files` that states it.")

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if self.file not in self.files:
            raise unknown("file", self.file, list(self.files)[:20])
        if len(self.files[self.file]) > MOST_BYTES:
            raise ValueError(f"{self.file} is past the limit of {MOST_BYTES:,} characters")
        _ = self.statement
        return self

    @cached_property
    def statement(self) -> Statement:
        statement: Statement = READERS[suffix_of(self.file)].read(self.file, self.files)
        return statement


def suffix_of(file: str) -> str:
    if (suffix := PurePosixPath(file).suffix.lower()) not in READERS:
        raise ValueError(f"{file} is not a problem: give KernelBench's FILE.py")
    return suffix
