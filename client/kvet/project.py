"""Makes a job's request from what was typed and from the nearest kvet.toml."""

import ast
import json
import os
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from kvet import sources
from kvet.sources import SourceError
from kvet_schemas.base import explain, unknown
from kvet_schemas.builtin_ops import BUILTIN_OPS
from kvet_schemas.project import FILE_NAME, Kernel, Project
from kvet_schemas.requests import JobRequest

_JOB_FIELDS = {"shapes", "cases", "modes", "suite", "strict", "device", "timeout_s"}


@dataclass
class Typed:
    """What a user gave on the command line. It overrides the project's file."""

    target: str | None = None
    op: str | None = None
    reference: str | None = None
    args: Sequence[str] = ()
    config: Path | None = None
    fields: dict[str, Any] = field(default_factory=dict)


def request_for(typed: Typed) -> JobRequest:
    try:
        return _request_for(typed)
    except ValidationError as error:
        raise SourceError("\n".join(explain(error.errors()))) from None
    except ValueError as error:
        raise SourceError(str(error)) from None


def read_project(path: Path) -> Project:
    try:
        return Project.model_validate(tomllib.loads(sources.read_text(path)))
    except tomllib.TOMLDecodeError as error:
        raise SourceError(f"{path} is not valid TOML: {error}") from None
    except ValidationError as error:
        raise SourceError(
            "\n".join(f"{path}: {line}" for line in explain(error.errors()))
        ) from None


def guess_op(entry: str) -> str | None:
    """The built-in op that a function's name, or else its file's, speaks of."""
    for part in reversed(entry.rsplit("/")[-1].split(":")):
        letters = "".join(filter(str.isalnum, part.lower())).replace("silumul", "swiglu")
        if op := next((op for op in BUILTIN_OPS if op in letters), None):
            return op
    return None


def _request_for(typed: Typed) -> JobRequest:
    here = Path.cwd()
    path = typed.config or _nearest_file(typed.target)
    project, folder = (read_project(path), path.absolute().parent) if path else (Project(), here)
    kernel = _kernel(project, folder, typed)
    entry = _anchored(kernel.entry, folder) if kernel else typed.target
    fields = (
        {name: getattr(kernel, name) for name in kernel.model_fields_set & _JOB_FIELDS}
        if kernel
        else {}
    )
    fields |= {name: value for name, value in typed.fields.items() if value not in (None, [])}
    op = project.op(typed.op or (kernel and kernel.op) or _default_op(project, entry))
    own_reference = None if isinstance(op, str) else op.reference
    declared = (kernel and kernel.reference) or own_reference
    reference = typed.reference or (declared and _anchored(declared, folder))
    if entry is None:
        if reference or typed.args:
            entry = JobRequest(op=op).subject.entry
        else:
            return JobRequest(op=op, **fields)
    patterns = kernel.files if kernel else []
    extra = [file for pattern in patterns for file in folder.glob(pattern) if file.is_file()]
    base = folder if kernel else here
    entries = [_anchored(each, here) for each in (entry, reference) if each]
    bundle = sources.collect(entries, base, extra)
    args = (kernel.args if kernel else {}) | dict(map(_argument, typed.args))
    fields["candidate"] = {"files": bundle.files, "entry": bundle.entries[0], "args": args}
    fields["reference"] = bundle.entries[1] if reference else None
    if kernel:
        fields["intent"] = kernel.intent
    return JobRequest(op=op, **fields)


def _nearest_file(target: str | None) -> Path | None:
    """Above the entry's file, or else above the current folder; never above the repository."""
    file = Path((target or "").partition(":")[0])
    for start in ([file.absolute().parent] if file.is_file() else []) + [Path.cwd()]:
        for folder in (start, *start.parents):
            if (folder / FILE_NAME).is_file():
                return folder / FILE_NAME
            if (folder / ".git").exists():
                break
    return None


def _kernel(project: Project, folder: Path, typed: Typed) -> Kernel | None:
    kernels, target = project.kernels, typed.target
    if target is None:
        if len(kernels) > 1:
            raise SourceError(f"{FILE_NAME} has several kernels; name one of {', '.join(kernels)}")
        return next(iter(kernels.values()), None)
    if target in kernels:
        return kernels[target]
    if kernels and ":" not in target and not target.endswith(".py"):
        raise unknown("kernel", target, kernels)
    wanted = _anchored(target, Path.cwd())
    return next((k for k in kernels.values() if _anchored(k.entry, folder) == wanted), None)


def _default_op(project: Project, entry: str | None) -> str:
    name = (entry or "").rpartition(":")[2]
    only = next(iter(project.ops)) if entry and len(project.ops) == 1 else None
    return name if name in project.ops else guess_op(entry or "") or only or "rmsnorm"


def _anchored(entry: str, folder: Path) -> str:
    where, colon, name = entry.replace("::", ":").rpartition(":")
    if not where.endswith(".py"):
        return entry
    return f"{os.path.normpath(folder / Path(where).expanduser())}{colon}{name}"


def _argument(typed: str) -> tuple[str, Any]:
    name, equals, text = (part.strip() for part in typed.partition("="))
    if not equals:
        raise SourceError(f"--arg {typed!r} has no value; write NAME=VALUE")
    spelled = {"true": "True", "false": "False", "null": "None", "none": "None"}
    try:
        value = ast.literal_eval(spelled.get(text.lower(), text))
        return name, json.loads(json.dumps(value))  # tuples become lists
    except (ValueError, SyntaxError, TypeError):
        return name, text
