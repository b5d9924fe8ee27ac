"""Writes a job's failing cases into kvet.toml, and leaves the rest of that file as it is."""

import codecs
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit

from kvet import project
from kvet.sources import DISK
from kvet_schemas.cases import Case, complete
from kvet_schemas.jobs import Job
from kvet_schemas.ops import OpSpec
from kvet_schemas.project import FILE_NAME, ProjectFile, read_project
from kvet_schemas.requests import JobRequest
from kvet_schemas.trees import SourceError, read_text


def pin(job: Job, config: Path | None) -> tuple[Path, list[Case]]:
    """The file, and the cases that it did not hold yet."""
    if not job.failing_cases:
        raise SourceError(f"job {job.id} has no failing case to pin")
    if not (path := config or project.project_file(job.entry)):
        raise SourceError(f"there is no {FILE_NAME}; `kvet init {job.entry}` writes one")
    found, op = read_project(DISK, path), job.request.spec
    name = _kernel_of(job, found, path)
    _require_same_call(job, name, path)
    held = [_whole(op, case) for case in found.kernel(name).pinned]
    new = [case for case in job.failing_cases if _whole(op, case) not in held]
    if new:
        _append(path, name, [_shortest(op, case) for case in new])
    return path, new


def _kernel_of(job: Job, found: ProjectFile, path: Path) -> str:
    names = [job.origin.kernel, *(n for n, at in found.entries.items() if at == job.entry)]
    if name := next((name for name in names if name in found.entries), None):
        return name
    raise SourceError(f"{path} has no kernel with the entry {job.entry}")


def _require_same_call(job: Job, name: str, path: Path) -> None:
    """A case that failed with other options would be pinned, and pass."""

    def call(request: JobRequest) -> dict[str, object]:
        reference = request.spec.reference.rpartition("/")[2]
        return {"args": request.subject.args, "op": request.spec.name, "reference": reference}

    listed = call(project.request_for(project.CheckOptions(name, config=path)))
    for key, value in call(job.request).items():
        if value != listed[key]:
            raise SourceError(f"job {job.id} ran with {key} = {value!r}; set that in {path} first")


def _whole(op: OpSpec, case: Case) -> Case | None:
    try:
        return complete(op, case.model_copy(update={"id": ""}))
    except ValueError:
        return None


def _shortest(op: OpSpec, case: Case) -> dict[str, Any]:
    """The fewest fields that still give the case."""
    fields = case.model_dump(exclude={"id"}, exclude_none=True)
    fields["inputs"] |= {name: "none" for name, tensor in case.inputs.items() if tensor is None}
    wanted = _whole(op, case)

    def thin(part: dict[str, Any]) -> None:
        for key in [key for key in reversed(part) if part is not fields or key != "dtype"]:
            value = part.pop(key)
            if _whole(op, Case.model_validate(fields)) != wanted:
                part[key] = value
                if isinstance(value, dict):
                    thin(value)

    thin(fields)
    return {key: fields[key] for key in Case.model_fields if key in fields}


def _append(path: Path, name: str, cases: list[dict[str, Any]]) -> None:
    saved, text = path.read_bytes(), read_text(DISK, path).removesuffix("\n") + "\n"
    wanted = tomllib.loads(text)
    wanted["kernels"][name].setdefault("pinned", []).extend(cases)
    # TOML has many ways to write a table, so the edit is read back before it is saved.
    for edit in (_within_the_kernel, _at_the_end):
        with suppress(tomllib.TOMLDecodeError):
            if tomllib.loads(edited := edit(text, name, cases)) == wanted:
                return _save(path, edited, saved)
    written = ", ".join(_inline(case).as_string() for case in cases)
    raise SourceError(f"{path} is left as it is. Add to the kernel {name}: pinned = [{written}]")


def _within_the_kernel(text: str, name: str, cases: list[dict[str, Any]]) -> str:
    document: Any = tomlkit.parse(text)
    kernel = document["kernels"][name]
    if "pinned" not in kernel:
        # Comments at a table's end are about what follows it, and must stay next to that.
        body = kernel.value.body if isinstance(kernel, tomlkit.items.Table) else []
        end = max((index + 1 for index, (key, _) in enumerate(body) if key), default=0)
        trailing, body[end:] = body[end:], []
        kernel["pinned"] = tomlkit.array().multiline(True)
        body.extend(trailing)
    for case in cases:
        is_array = isinstance(kernel["pinned"], tomlkit.items.Array)
        kernel["pinned"].append(_inline(case) if is_array else case)
    return tomlkit.dumps(document)


def _at_the_end(text: str, name: str, cases: list[dict[str, Any]]) -> str:
    header = f"\n[[kernels.{tomlkit.key(name).as_string()}.pinned]]\n"
    values = ({key: _inline(value) for key, value in case.items()} for case in cases)
    return text + "".join(header + tomlkit.dumps(case) for case in values)


def _save(path: Path, text: str, saved: bytes) -> None:
    wide = saved.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = "utf-16" if wide else "utf-8-sig" if saved.startswith(codecs.BOM_UTF8) else "utf-8"
    newline = "\r\n" if b"\r" in saved else "\n"
    try:
        path.write_text(text, encoding, newline=newline)
    except OSError as error:
        raise SourceError(f"cannot write {path}: {error.strerror}") from None


def _inline(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update({key: _inline(item) for key, item in value.items()})
    return table
