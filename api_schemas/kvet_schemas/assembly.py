"""Makes a job's request from a project. `kvet check` and the GitHub bot both do it here."""

import base64
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, NamedTuple

from pydantic import JsonValue, ValidationError

from kvet_schemas import bundles, limits
from kvet_schemas.base import explain
from kvet_schemas.builtin_ops import BUILTIN_OPS
from kvet_schemas.cases import Case
from kvet_schemas.project import Kernel, Project
from kvet_schemas.requests import JobRequest
from kvet_schemas.trees import SourceError, Tree, glob, normal, read_bytes

_JOB_FIELDS = Kernel.model_fields.keys() & JobRequest.model_fields.keys()
_JOB_FIELDS -= {"op", "reference", "dtypes"}  # these mean something else in a kernel


@dataclass
class Overrides:
    """What goes before the project's file."""

    op: str | None = None
    reference: str | None = None
    args: dict[str, JsonValue] = field(default_factory=dict)
    fields: dict[str, Any] = field(default_factory=dict)  # of a request; None and [] are left out
    only: dict[str, Any] = field(default_factory=dict)  # if given, no other cases run


class Assembled(NamedTuple):
    request: JobRequest
    root: PurePath  # the folder that the paths of the request's files start from


def for_kernel(
    tree: Tree, project: Project, folder: PurePath, name: str, overrides: Overrides
) -> Assembled:
    """One of the project's kernels. `folder` holds the project's file."""
    kernel = project.kernels[name]
    with mistakes_named():
        op = project.op(overrides.op or kernel.op or default_op(project, kernel.entry))
        own_reference = None if isinstance(op, str) else op.reference
        reference = overrides.reference or kernel.reference or own_reference
        extra = [file for pattern in kernel.files for file in glob(tree, folder, pattern)]
        bundle = bundles.collect(tree, list(filter(None, [kernel.entry, reference])), folder, extra)
        fields = {key: getattr(kernel, key) for key in kernel.model_fields_set & _JOB_FIELDS}
        fields |= {"op": op, "intent": kernel.intent, "origin": {"kernel": name}}
        fields = with_captures(tree, folder, fields | _given(overrides))
        return _assembled(bundle, kernel.args | overrides.args, fields)


def for_entry(
    tree: Tree,
    project: Project,
    folder: PurePath,
    entry: str | None,
    overrides: Overrides,
    here: PurePath,
) -> Assembled:
    """An entry, relative to `here`, that the project does not list; or else the op's own."""
    with mistakes_named():
        op = project.op(overrides.op or default_op(project, entry))
        own_reference = None if isinstance(op, str) else anchored(op.reference, folder)
        reference = overrides.reference or own_reference
        fields = with_captures(tree, here, {"op": op} | _given(overrides))
        if entry is None and not reference and not overrides.args:
            return Assembled(JobRequest.model_validate(fields), here)
        entry = entry or JobRequest(op=op).subject.entry
        bundle = bundles.collect(tree, list(filter(None, [entry, reference])), here)
        return _assembled(bundle, overrides.args, fields)


def with_captures(tree: Tree, folder: PurePath, fields: dict[str, Any]) -> dict[str, Any]:
    """A request's fields, with the files that its cases name, relative to `folder`."""
    captures: dict[str, str] = {}

    def sent(given: object) -> Case:
        case = Case.model_validate(given)
        if case.capture is None:
            return case
        path = normal(folder / case.capture.replace("\\", "/"))
        name = PurePath(os.path.relpath(path, folder)).as_posix()
        captures[name] = base64.b64encode(read_bytes(tree, path, limits.CAPTURE_BYTES)).decode()
        return case.model_copy(update={"capture": name})

    cases = {key: list(map(sent, fields[key])) for key in ("cases", "pinned") if key in fields}
    return fields | cases | {"captures": captures}


def anchored(entry: str, folder: PurePath) -> str:
    """An entry whose file is relative to `folder`, with the whole path."""
    where, colon, name = entry.replace("::", ":").rpartition(":")
    return f"{normal(folder / where)}{colon}{name}" if where.endswith(".py") else entry


def guess_op(entry: str) -> str | None:
    """The built-in op that a function's name, or else its file's, speaks of."""
    for part in reversed(entry.rsplit("/")[-1].split(":")):
        letters = "".join(filter(str.isalnum, part.lower())).replace("silumul", "swiglu")
        if op := next((op for op in BUILTIN_OPS if op in letters), None):
            return op
    return None


def default_op(project: Project, entry: str | None) -> str:
    name = (entry or "").rpartition(":")[2]
    only = next(iter(project.ops)) if entry and len(project.ops) == 1 else None
    return name if name in project.ops else guess_op(entry or "") or only or "rmsnorm"


def _given(overrides: Overrides) -> dict[str, Any]:
    given, only = (
        {name: value for name, value in fields.items() if value not in (None, [])}
        for fields in (overrides.fields, overrides.only)
    )
    return given | ({"shapes": [], "pinned": [], "suite": None} | only if only else {})


def _assembled(
    bundle: bundles.Bundle, args: dict[str, JsonValue], fields: dict[str, Any]
) -> Assembled:
    entry, *references = bundle.entries
    candidate = {"files": bundle.files, "entry": entry, "args": args}
    sent = {"candidate": candidate, "reference": next(iter(references), None)}
    return Assembled(JobRequest.model_validate(fields | sent), bundle.root)


@contextmanager
def mistakes_named() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise SourceError("\n".join(explain(error.errors()))) from None
    except ValueError as error:
        raise SourceError(str(error)) from None
