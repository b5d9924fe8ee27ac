"""Runs a kernel and its mutants, each in a fork of this process: a mutant may crash or hang."""

import gc
import linecache
import multiprocessing
import os
import resource
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

from triton.compiler.errors import CompileTimeAssertionFailure

from kvet_schemas.findings import Finding
from kvet_schemas.requests import JobRequest
from kvet_workers.harness import checking, places, watchdog
from kvet_workers.harness.bounds import guard_interpreter
from kvet_workers.harness.candidate import loading
from kvet_workers.harness.hooks.patching import patched
from kvet_workers.harness.interpreter.front_end import FrontEnd
from kvet_workers.harness.process import readiness
from kvet_workers.in_process import LocalExecutor

from . import plain
from .edits import Edit

SPECS = Path(__file__).parents[1].absolute() / "libraries" / "specs"
LIMIT_S = 600  # of CPU time, for one job
CRASHED, HUNG, LATE, STILLBORN = "crashed", "hung", "out of time", "does not compile"


@dataclass
class Control:
    """What the unedited kernel's job showed."""

    failure: str | None
    lines_run: dict[str, set[int]]  # by file
    tolerances: plain.Tolerances


def import_library(request: JobRequest) -> None:
    readiness.preload()
    os.environ.update(request.subject.env)
    with places.in_authors_process(), checking.prepared("cpu"):
        loading.load(None, request.subject.entry)
    gc.freeze()


def control(request: JobRequest) -> Control:
    ended = _forked(lambda: _control(request))
    return ended if isinstance(ended, Control) else Control(ended, {}, {})


def trial(request: JobRequest, tolerances: plain.Tolerances, edit: Edit) -> dict[str, Any] | None:
    """None if the mutant does not compile, as any test would notice."""
    passes = _forked(lambda: plain.passes(request, SPECS, tolerances), edit)
    ended = passes if passes == STILLBORN else _forked(lambda: _job(request), edit)
    if ended == STILLBORN:
        return None
    found = ended if isinstance(ended, list) else []
    errors = [finding for finding in found if finding.severity == "error"]
    return {
        "plain_caught": passes is not True,
        "caught": bool(errors) or ended in (CRASHED, HUNG),
        "at_line": bool(errors) and _is_at(errors[0], edit),
        "ending": ended if isinstance(ended, str) else None,
        "findings": [_brief(finding) for finding in found],
    }


def _is_at(finding: Finding, edit: Edit) -> bool:
    place = finding.location
    return bool(place and edit.file.endswith(place.file) and place.line in edit.lines)


def _brief(finding: Finding) -> dict[str, Any]:
    told = {"kind", "severity", "mode", "message", "location", "certainty", "evidence", "seen_at"}
    return finding.model_dump(include=told) | {"case": finding.case and finding.case.id}


def _job(request: JobRequest) -> list[Finding]:
    findings, ending = LocalExecutor("cpu", SPECS, {}).run(request)
    if ending.bad_input and not findings:
        raise ValueError(ending.bad_input)
    return findings


def _control(request: JobRequest) -> Control:
    lines_run: dict[str, set[int]] = {}

    def note_line(frame: FrameType, event: str, _: Any) -> Any:
        if event == "line":
            lines_run.setdefault(frame.f_code.co_filename, set()).add(frame.f_lineno)
        return note_line

    def in_kernels(frame: FrameType, *_: Any) -> Any:
        # The interpreter gives this name to the functions that it runs.
        is_kernel = "_logic" in frame.f_globals and places.short_name(frame.f_code.co_filename)
        return note_line if is_kernel else None

    def traced(*args: Any) -> Any:
        sys.settrace(in_kernels)
        try:
            return run(*args)
        finally:
            sys.settrace(None)

    run = guard_interpreter.run
    with patched(guard_interpreter, run=traced):
        findings = _job(request)
    if errors := [finding for finding in findings if finding.severity == "error"]:
        return Control(f"{errors[0].kind}: {errors[0].message}", {}, {})
    return Control(None, lines_run, plain.tightest(request, SPECS))


def _forked(work: Callable[[], Any], edit: Edit | None = None) -> Any:
    """Its result, or else how it ended."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def end(result: Any) -> None:
        sender.send(result)
        os._exit(0)

    def child() -> None:
        resource.setrlimit(resource.RLIMIT_CPU, (LIMIT_S, LIMIT_S + 1))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        time.monotonic = time.process_time  # a job's budgets are then those of an idle core
        watchdog.start(lambda fault: end(HUNG))
        if edit:
            _apply(edit, lambda: end(STILLBORN))
        end(work())

    process = context.Process(target=child, daemon=True)
    process.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        process.join()
        if process.exitcode > 0:
            raise RuntimeError("the benchmark itself failed, as shown above") from None
        return LATE if process.exitcode == -signal.SIGXCPU else CRASHED
    finally:
        process.join()


def _apply(edit: Edit, on_compile_error: Callable[[], None]) -> None:
    """Triton and kernelvet read a kernel through `linecache`, so its file stays as it is."""
    source = edit.applied(Path(edit.file).read_text(encoding="utf-8"))
    linecache.cache[edit.file] = len(source), None, source.splitlines(keepends=True), edit.file
    check = FrontEnd.check

    def checked(*args: Any) -> None:
        try:
            check(*args)
        except CompileTimeAssertionFailure:
            raise  # tuning drops that configuration
        except Exception:
            on_compile_error()

    FrontEnd.check = checked


def cpu_seconds() -> float:
    """Of the forks that have ended."""
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime
