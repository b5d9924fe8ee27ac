"""KernelBench: one Python file, which says nothing until it runs."""

from collections.abc import Mapping
from pathlib import PurePosixPath

from kvet_schemas.problems.statement import OwnCase, Statement

ENTRY = "ModelNew"


def read(file: str, files: Mapping[str, str]) -> Statement:
    name = PurePosixPath(file).stem
    return Statement("kernelbench", name, dict(files), f"{file}:Model", [OwnCase("")])
