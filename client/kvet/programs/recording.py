"""Writes recorded calls into kvet.toml, and leaves what that file holds as it is."""

import os
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import TypeAdapter, ValidationError

from kvet import toml_files
from kvet.programs.journal import Called, Journal, Target
from kvet.sources import DISK
from kvet_schemas import calls
from kvet_schemas.base import explain
from kvet_schemas.builtin_ops import BUILTIN_OPS
from kvet_schemas.project import ProjectFile, read_project
from kvet_schemas.sources import NO_REFERENCE
from kvet_schemas.trees import SourceError, read_text

KEPT_CALLS = 12  # of one op. `standard` runs each
FAULT_FILE = "kvet-fault.toml"
_CALL: TypeAdapter[calls.Call] = TypeAdapter(calls.Call)


@dataclass
class Recorded:
    seen: list[calls.Call] = field(default_factory=list)
    mutates: set[str] = field(default_factory=set)
    overwrites_grad: bool = False


def record(journal: Journal, path: Path) -> list[str]:
    """Returns what to tell the user."""
    found, told = dict[Target, Recorded](), list[str]()
    for called in journal.calls:
        try:
            call = _CALL.validate_python(called.call)
        except ValidationError as error:
            told.append(f"not recorded: `{called.target.name}`: {explain(error.errors())[0]}")
        else:
            found.setdefault(called.target, Recorded()).seen.append(call)
    for wrote in (wrote for wrote in journal.writes if wrote.target in found):
        found[wrote.target].mutates.update(wrote.mutates)
        found[wrote.target].overwrites_grad |= wrote.overwrites_grad
    if not found:
        return [*dict.fromkeys(told), "No call was recorded."]
    editor = _Editor(path)
    new = sum(editor.add(target, recorded) for target, recorded in found.items())
    editor.save()
    told += [f"not recorded: {path.name} describes `{name}` already" for name in editor.described]
    counted = f"{new} new call{'s' * (new != 1)} of {len(found)} op{'s' * (len(found) != 1)}"
    folder = os.path.relpath(path.parent)
    return [*dict.fromkeys(told), f"Recorded {counted} in {path.name}. Next: kvet check {folder}"]


def save_fault(called: Called, path: Path) -> None:
    """A file of its own, for `bounds` alone: nothing is known of what the op writes."""
    path.unlink(missing_ok=True)
    editor = _Editor(path)
    editor.add(called.target, Recorded([_CALL.validate_python(called.call)]), modes=["bounds"])
    editor.save()


class _Editor:
    def __init__(self, path: Path) -> None:
        self._path, exists = path, path.exists()
        self._project = read_project(DISK, path) if exists else ProjectFile()
        self._document: Any = tomlkit.parse(read_text(DISK, path) if exists else "")
        self._taken = {*BUILTIN_OPS, *self._project.op_names, *self._project.entries}
        self._appended = ""
        self.described: list[str] = []  # by the user, in another way

    def add(self, target: Target, recorded: Recorded, **settings: Any) -> int:
        """Returns the number of calls that are new."""
        entry = _entry_of(target, self._path.parent)
        name = next((name for name, at in self._project.entries.items() if at == entry), None)
        if name is None:
            return self._append(target, entry, recorded, settings)
        kernel = self._project.kernels.get(name)
        if not (kernel and (op := self._project.ops.get(kernel.op or "")) and op.calls):
            self.described.append(target.name)
            return 0
        table, new = self._document["ops"][op.name], _new_calls(op.calls, recorded.seen)
        for call in new:
            is_array = isinstance(table["inputs"], tomlkit.items.Array)
            table["inputs"].append(toml_files.inline(call) if is_array else _as_table(call))
        if written := _mutates(recorded, [*op.calls, *new]) - set(op.mutates):
            table["mutates"] = sorted({*op.mutates, *written})
        if recorded.overwrites_grad and "overwrites_grad" not in kernel.model_fields_set:
            self._document["kernels"][name]["overwrites_grad"] = True
        return len(new)

    def save(self) -> None:
        text = (tomlkit.dumps(self._document).rstrip("\n") + "\n" + self._appended).lstrip("\n")
        try:
            tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:  # as when `ops` is an inline table
            raise SourceError(f"{self._path} is left as it is: {error}") from None
        toml_files.save(self._path, text)

    def _append(self, target: Target, entry: str, recorded: Recorded, settings: Any) -> int:
        name = next(name for name in _names_for(target) if name not in self._taken)
        self._taken.add(name)
        new = _new_calls([], recorded.seen)
        op: dict[str, Any] = {"reference": NO_REFERENCE}
        if written := _mutates(recorded, new):
            op["mutates"] = sorted(written)
        kernel = {"entry": entry, **settings}
        kernel |= {"overwrites_grad": True} if recorded.overwrites_grad else {}
        parts = [(f"[kernels.{name}]", kernel), (f"[ops.{name}]", op)]
        parts += [(f"[[ops.{name}.inputs]]", _as_table(call)) for call in new]
        self._appended += "".join(f"\n{head}\n{tomlkit.dumps(body)}" for head, body in parts)
        return len(new)


def _new_calls(held: list[calls.Call], seen: list[calls.Call]) -> list[dict[str, Any]]:
    known = set(map(calls.identity_of, held))
    distinct = {calls.identity_of(call): call for call in seen}
    new = [call for identity, call in distinct.items() if identity not in known]
    chosen = calls.most_telling(new)[: max(KEPT_CALLS - len(held), 0)]
    return [_CALL.dump_python(new[place], mode="json") for place in chosen]


def _mutates(recorded: Recorded, kept: list[dict[str, Any]]) -> set[str]:
    return {name for name in recorded.mutates if any(name in call for call in kept)}


def _as_table(call: dict[str, Any]) -> dict[str, Any]:
    return {name: toml_files.inline(value) for name, value in call.items()}


def _entry_of(target: Target, folder: Path) -> str:
    file = Path(target.file).absolute()
    is_own = file.is_relative_to(folder.absolute()) and "site-packages" not in file.parts
    if is_own or target.module in ("__main__", "__mp_main__"):
        return f"{Path(os.path.relpath(file, folder)).as_posix()}:{target.name}"
    return f"{target.module}:{target.name}"


def _names_for(target: Target) -> Iterator[str]:
    own, file = (re.sub(r"[^A-Za-z0-9_]", "_", n) for n in (target.name, Path(target.file).stem))
    yield from [own[:60]] if own not in ("forward", "backward") else []
    longer = f"{file}_{own}"[:55]
    yield longer
    yield from (f"{longer}_{number}" for number in range(2, 10_000))
