"""Writes a job's failing cases into kvet.toml, and leaves the rest of that file as it is."""

import shlex
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit

from kvet import project, toml_files
from kvet.sources import DISK
from kvet_schemas.cases import Case
from kvet_schemas.jobs import Job
from kvet_schemas.project import FILE_NAME, ProjectFile, read_project
from kvet_schemas.project.short_cases import short_form
from kvet_schemas.requests import JobRequest
from kvet_schemas.trees import SourceError, read_text


def pin(job: Job, config: Path | None) -> tuple[Path, list[Case]]:
    """The file, and the cases that it did not hold yet."""
    if job.request.problem:
        raise SourceError("a problem's cases always run, so none needs pinning")
    if not job.failing_cases:
        raise SourceError(f"job {job.id} has no failing case to pin")
    if not (path := config or project.project_file(job.entry)):
        raise SourceError(f"there is no {FILE_NAME}; `{_init_command(job)}` writes one")
    found = read_project(DISK, path)
    name = _kernel_of(job, found, path)
    listed = project.request_for(project.CheckOptions(name, config=path))
    _require_same_call(job, listed, path)
    held = [short_form(listed, case) for case in listed.pinned]
    new = [case for case in job.failing_cases if short_form(listed, case) not in held]
    if new:
        _append(path, name, [short_form(listed, case) for case in new])
    return path, new


def _init_command(job: Job) -> str:
    op, words = job.request.spec, ["kvet", "init", job.entry]
    if op.function and not isinstance(job.request.op, str):
        words += ["--inputs", op.function, "--ref", op.reference]
        words += [word for name in op.mutates for word in ("--mutates", name)]
    return shlex.join(words)


def _kernel_of(job: Job, found: ProjectFile, path: Path) -> str:
    names = [job.origin.kernel, *(n for n, at in found.entries.items() if at == job.entry)]
    if name := next((name for name in names if name in found.entries), None):
        return name
    raise SourceError(f"{path} has no kernel with the entry {job.entry}")


def _require_same_call(job: Job, listed: JobRequest, path: Path) -> None:
    """A case that failed with other options would be pinned, and pass."""

    def call(request: JobRequest) -> dict[str, object]:
        op, subject = request.spec, request.subject
        # Where a path starts depends on the folder that the command ran in.
        inputs, reference = (at and at.rpartition("/")[2] for at in (op.function, op.reference))
        return {
            "args": subject.args, "env": subject.env, "op": None if inputs else op.name,
            "inputs": inputs, "reference": reference, "mutates": sorted(op.mutates),
        }  # fmt: skip

    there = call(listed)
    for key, value in call(job.request).items():
        if value != there[key] and (value or key != "op"):
            raise SourceError(f"job {job.id} ran with {key} = {value!r}; set that in {path} first")


def _append(path: Path, name: str, cases: list[dict[str, Any]]) -> None:
    text = read_text(DISK, path).removesuffix("\n") + "\n"
    wanted = tomllib.loads(text)
    wanted["kernels"][name].setdefault("pinned", []).extend(cases)
    # TOML has many ways to write a table, so the edit is read back before it is saved.
    for edit in (_within_the_kernel, _at_the_end):
        with suppress(tomllib.TOMLDecodeError):
            if tomllib.loads(edited := edit(text, name, cases)) == wanted:
                return toml_files.save(path, edited)
    written = ", ".join(toml_files.inline(case).as_string() for case in cases)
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
        kernel["pinned"].append(toml_files.inline(case) if is_array else case)
    return tomlkit.dumps(document)


def _at_the_end(text: str, name: str, cases: list[dict[str, Any]]) -> str:
    header = f"\n[[kernels.{tomlkit.key(name).as_string()}.pinned]]\n"
    values = ({key: toml_files.inline(value) for key, value in case.items()} for case in cases)
    return text + "".join(header + tomlkit.dumps(case) for case in values)
