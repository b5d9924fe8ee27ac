"""Reads kvet.toml so that a mistake in one op or kernel does not stop the others."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any

from pydantic import ValidationError

from kvet_schemas.base import explain
from kvet_schemas.ops import OpSpec
from kvet_schemas.project.models import Kernel, Project
from kvet_schemas.trees import SourceError, Tree, read_text

NO_KERNELS = "lists no kernels, so nothing is checked: add [kernels.NAME], with its `entry`"


class ProjectFile(Project):
    """`ops` and `kernels` hold the sound ones. To ask for a broken one raises its mistake."""

    broken_ops: dict[str, str] = {}
    broken_kernels: dict[str, str] = {}
    entries: dict[str, str] = {}  # of all kernels, in the file's order; empty where one has none

    @property
    def op_names(self) -> list[str]:
        return [*self.ops, *self.broken_ops]

    @property
    def mistakes(self) -> list[str]:
        return list(dict.fromkeys([*self.broken_ops.values(), *self.broken_kernels.values()]))

    def op(self, name: str) -> OpSpec | str:
        if name in self.broken_ops:  # a built-in op of that name must not stand in
            raise SourceError(self.broken_ops[name])
        return super().op(name)

    def kernel(self, name: str) -> Kernel:
        if name in self.broken_kernels:
            raise SourceError(self.broken_kernels[name])
        return self.kernels[name]


def read_project(tree: Tree, path: PurePath) -> ProjectFile:
    """Raises SourceError only for a mistake that belongs to no one op or kernel."""
    try:
        data = tomllib.loads(read_text(tree, path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SourceError(f"{path} is not valid TOML: {error}") from None
    ops, kernels = (_take_table(data, key) for key in ("ops", "kernels"))
    with _within(path):
        project = ProjectFile(github=Project.model_validate(data).github)
    for name, table in ops.items():
        try:
            with _within(path, "ops", name):
                project.ops[name] = OpSpec(**dict(OpSpec.model_validate(table)) | {"name": name})
        except SourceError as mistake:
            project.broken_ops[name] = str(mistake)
    for name, table in kernels.items():
        project.entries[name] = str(table.get("entry", "")) if isinstance(table, dict) else ""
        try:
            with _within(path, "kernels", name):
                project.kernels[name] = project.with_its_op(name, Kernel.model_validate(table))
            project.entries[name] = project.kernels[name].entry
        except SourceError as mistake:
            project.broken_kernels[name] = str(mistake)
    return project


def _take_table(data: dict[str, Any], key: str) -> dict[str, Any]:
    return data.pop(key) if isinstance(data.get(key), dict) else {}


@contextmanager
def _within(path: PurePath, *keys: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        lines = explain([{**each, "loc": (*keys, *each["loc"])} for each in error.errors()])
        raise SourceError("\n".join(f"{path}: {line}" for line in lines)) from None
    except ValueError as error:
        raise SourceError(f"{path}: {'.'.join(keys)}: {error}") from None
