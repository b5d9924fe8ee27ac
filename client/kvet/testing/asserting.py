"""A whole job on a function of the caller's."""

import inspect
import linecache
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch
from pydantic import JsonValue

from kvet import project
from kvet.reports import terminal
from kvet.sources import DISK
from kvet_schemas.jobs import Job
from kvet_schemas.ops import OpSpec
from kvet_schemas.project import ProjectFile, building
from kvet_schemas.requests import JobRequest
from kvet_schemas.trees import SourceError
from kvet_service import verdicts
from kvet_workers.harness import checking, places
from kvet_workers.in_process import LocalExecutor

File = str | os.PathLike[str]


def assert_ok(
    candidate: Callable[..., Any],
    op: str | OpSpec | Mapping[str, Any] | None = None,
    *,
    suite: str | None = None,
    inputs: Callable[..., Any] | str | None = None,
    reference: Callable[..., Any] | str | None = None,
    mutates: Sequence[str] | str = (),
    sizes: Mapping[str, Any] | None = None,
    args: Mapping[str, JsonValue] | None = None,
    tensors: File | Sequence[File] = (),
    **fields: Any,
) -> Job:
    """Checks a function, `autograd.Function` or module class as `kvet check` would, but here.

    Raises ValueError for bad input, and else AssertionError, with the report, unless the verdict
    is `pass`. An input function and a reference make an op, or replace those of `op`. `fields` are
    those of a job's request, such as `shapes`, `dtypes`, `modes` and `intent`. With no `shapes`,
    `cases` or `tensors`, the suite is `quick`.
    """
    __tracebackhide__ = True
    if isinstance(candidate, torch.nn.Module):
        raise ValueError("pass the module's class: each case builds it with its own sizes")
    for role, value in (("inputs", inputs), ("reference", reference)):
        if not (callable(value) or isinstance(value, str | None)):
            raise ValueError(f"`{role}` takes a function or an entry, not {type(value).__name__}")
    if "env" in fields:
        raise ValueError("`env` comes too late here: set the variables before the kernel's import")
    if inputs is not None and reference is None and op is None:
        raise ValueError("`inputs` needs a `reference`, or an `op` that has one")
    entry = _entry_of(candidate, "candidate")
    given = {entry: candidate}
    if callable(inputs):
        given[name := _entry_of(inputs, "inputs")] = inputs
        inputs = name
    if callable(reference):
        given[name := _entry_of(reference, "reference")] = reference
        reference = name
    files = [tensors] if isinstance(tensors, str | os.PathLike) else tensors
    fields["cases"] = [*fields.get("cases", []), *({"capture": os.fspath(f)} for f in files)]
    fields["suite"] = suite or (None if fields["cases"] or fields.get("shapes") else "quick")
    sizes = {name: _as_scalar(value) for name, value in (sizes or {}).items()}
    overrides = building.Overrides(
        op, reference, args or {}, fields, inputs=inputs, mutates=mutates, sizes=sizes
    )
    request, root, guess = _request(entry, overrides, _parameters(candidate))
    job = _run(request, Path(root), given, _source_of(candidate))
    if job.bad_input and job.verdict != "fail":
        raise ValueError(job.reason)
    if job.verdict != "pass":
        raise AssertionError("\n".join(filter(None, [terminal.job_as_text(job), guess])))
    return job


def _request(
    entry: str, overrides: building.Overrides, parameters: list[str]
) -> building.Assembled:
    here, is_spec = Path.cwd(), not isinstance(overrides.op, str | None)
    try:
        with building.mistakes_named():
            found, folder = (ProjectFile(), here) if is_spec else project.nearest(None)
            return building.for_imported(DISK, found, folder, entry, overrides, here, parameters)
    except SourceError as error:
        raise ValueError(str(error)) from None


def _run(request: JobRequest, root: Path, given: dict[str, Any], source: dict[str, str]) -> Job:
    started = datetime.now(UTC)
    if request.baseline or request.python:
        raise ValueError("a `baseline` or another `python` needs a lab: use kvet.Client")
    if request.device == "cuda" and checking.device_here() != "cuda":
        raise ValueError("there is no GPU here, or TRITON_INTERPRET is set")
    assert request.candidate
    request.candidate.files |= source
    executor = LocalExecutor(request.device or checking.device_here(), root, given)
    findings, ending = executor.run(request)
    ended = [
        verdicts.Ended(
            c.mode, c.case.id, c.outcome, c.reason, c.case.shape, c.case.dtype, c.accuracy
        )
        for c in executor.checks
    ]
    verdict, reason = verdicts.decide(request, ended, ending)
    return Job(
        id="", status="finished", verdict=verdict, reason=reason, op=request.spec.name,
        entry=request.candidate.entry.partition(".")[2], owner="", seed=request.seed,
        environment=executor.environment, planned_checks=len(ended), created_at=started,
        started_at=started, finished_at=datetime.now(UTC), findings=findings,
        checks=executor.checks, bad_input=bool(ending.bad_input),
        coverage=ending.coverage, time_spent=ending.time_spent, request=request,
    )  # fmt: skip


def _as_scalar(choice: Any) -> Any:
    """A dtype, a function or a tuple is known by its name or text."""
    plain = isinstance(choice, int | float | str | None)
    return choice if plain else str(getattr(choice, "__name__", choice))


def _named(target: Any) -> Any:
    """What holds the name that its author gave it."""
    while inner := getattr(target, "func", None) or getattr(target, "_init_fn", None):
        target = inner
    target = target.__self__ if inspect.isclass(getattr(target, "__self__", None)) else target
    return inspect.unwrap(target) if hasattr(target, "__name__") else type(target)


def _parameters(candidate: Any) -> list[str]:
    """Those of a function, or of a class's constructor and `forward`."""
    named, names = _named(candidate), list[str]()
    for function in (named, getattr(named, "forward", None)):
        with suppress(TypeError, ValueError):  # it is no function, or a built-in one
            names += inspect.signature(function).parameters  # type: ignore[arg-type]
    return names


def _entry_of(target: Any, role: str) -> str:
    named = _named(target)
    names = (getattr(named, "__module__", None) or "local", named.__name__.strip("<>"))
    module, name = (re.sub(r"[^\w.]|(?<!\w)(?=\d)", "_", text) for text in names)
    return f"{role}.{module}:{name}"


def _source_of(candidate: Any) -> dict[str, str]:
    """The file that defines it, in which to look for kernels that never ran."""
    try:
        file = inspect.getfile(_named(candidate))
    except (TypeError, OSError):
        return {}
    with places.in_authors_process():
        name = places.short_name(file)
    return {name: "".join(linecache.getlines(file))} if name else {}
