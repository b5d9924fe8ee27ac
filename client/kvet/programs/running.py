"""Runs a program under watch, and reports on it."""

import os
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError
from rich.console import Console

from kvet import project
from kvet.programs import recording, report, sanitizing, starting
from kvet.programs.journal import Faulted, Journal
from kvet.reports.terminal import plain
from kvet_schemas.project import FILE_NAME
from kvet_schemas.trees import SourceError
from kvet_workers.sanitizer import tool as sanitizer
from kvet_workers.watch_orders import WatchOrders


@dataclass
class RunOptions:
    record: bool = False
    nans: bool = False
    poison: bool = False
    sanitize: bool = False
    verbose: bool = False


def run(command: list[str], options: RunOptions) -> int:
    """1 on a finding, and else the program's own exit code."""
    device, console = starting.device_here(), Console(stderr=True, highlight=False, soft_wrap=True)
    with tempfile.TemporaryDirectory(prefix="kvet-") as folder:
        journal, log = Journal(Path(folder, "journal")), Path(folder, "sanitizer")
        seeks_nans = options.nans or options.poison
        orders = WatchOrders(str(journal.path), device, options.record, seeks_nans, options.poison)
        env = os.environ | starting.environment(orders)
        if options.sanitize:
            command, env = [*sanitizing.command(device, log), *command], env | sanitizer.ENVIRONMENT
        code = _see_through(command, env)
        journal.catch_up()
        if options.sanitize:
            sanitizing.add_findings(journal, log)
    for faulted in _distinct(journal.faults):
        console.print("", *report.fault(faulted), sep="\n")
    console.print("", *report.summary(journal, device, options.verbose, code), sep="\n")
    told = _saved(journal.faults)
    if options.record:
        told += recording.record(journal, project.project_file(None) or Path.cwd() / FILE_NAME)
    for line in told:
        console.print(plain(line))
    return 1 if journal.faults else code


def _see_through(command: list[str], env: dict[str, str]) -> int:
    """The program decides what a signal means, and there is a report either way."""
    with subprocess.Popen(command, env=env) as program:
        signal.signal(signal.SIGINT, lambda *_: None)  # the terminal sends it to the program too
        signal.signal(signal.SIGTERM, lambda *_: program.terminate())
        code = program.wait()
    return code if code >= 0 else 128 - code


def _distinct(faults: list[Faulted]) -> list[Faulted]:
    """A program that catches the error may go on to make it in each step."""
    firsts: dict[object, Faulted] = {}
    for faulted in faults:
        firsts.setdefault((faulted.rank, str(faulted.finding.location)), faulted)
    return list(firsts.values())


def _saved(faults: list[Faulted]) -> list[str]:
    if not (called := next((faulted.call for faulted in faults if faulted.call), None)):
        return []
    try:
        recording.save_fault(called, Path.cwd() / recording.FAULT_FILE)
    except (ValidationError, SourceError, OSError) as error:
        return [f"The call is not saved: {error}"]
    return [f"To shrink that call: kvet check --config {recording.FAULT_FILE}"]
