"""Has Nsight Compute measure one settled call of each phase, and finds its hottest lines."""

import operator
import os
import shlex
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from kvet_workers.harness import places
from kvet_workers.harness.costs import profiled_call
from kvet_workers.harness.costs.phases import phases_of
from kvet_workers.harness.faults import Skip
from kvet_workers.harness.hooks.observer import Observer
from kvet_workers.harness.trial import Trial
from kvet_workers.profiler import report, tool

FULL_AUTOTUNING = True
MOST_LINES = 5
# A launch with less of its phase's time gets no lines: each launch's take `ncu` a second to print.
LEAST_SHARE = 0.05
_KEPT_CHARACTERS = 8000  # of the end of each command's output


def run(trial: Trial) -> None:
    first = trial.run(observer=Observer())
    trial.verify(first)  # a fault shows here, where it can be blamed on a line
    if not (program := tool.find()):
        raise Skip(tool.NOT_INSTALLED)
    for phase in phases_of(trial, trial.function, first):
        with tempfile.TemporaryDirectory() as folder:
            launches = _Profiler(trial, program, Path(folder)).launches(phase)
        trial.record.profiles += [launch | {"phase": phase} for launch in launches]
        if len(launches) == tool.MOST_LAUNCHES:
            trial.record.note(f"not profiled: any {phase} launch past the first {len(launches)}")
    if not trial.record.profiles:
        raise Skip("Nsight Compute saw no launch")


class _Profiler:
    def __init__(self, trial: Trial, program: Path, folder: Path) -> None:
        self._trial, self._folder = trial, folder
        self._program, self._report = program, folder / "call.ncu-rep"

    def launches(self, phase: str) -> list[dict[str, Any]]:
        call = profiled_call.command(self._trial, phase, self._folder)
        said = self._output([*tool.measuring(self._program, self._report), *call])
        if "==ERROR==" in said:
            raise Skip(tool.why_it_failed(said))
        if not self._report.exists():  # nothing was launched
            return []
        page = self._output(tool.printing_counters(self._program, self._report))
        if not (launches := report.launches(page)):
            self._keep(page)
            raise Skip("Nsight Compute's report has no launch with a duration")
        total_us = sum(launch["duration_us"] for launch in launches.values())
        for number, launch in launches.items():
            if launch["samples"] and launch["duration_us"] >= LEAST_SHARE * total_us:
                launch["lines"] = self._hottest_lines(number, launch)
        return list(launches.values())

    def _hottest_lines(self, number: int, launch: dict[str, Any]) -> list[dict[str, Any]]:
        lines = []
        with suppress(Skip):  # the counters are worth having without them
            page = self._output(tool.printing_lines(self._program, self._report, number))
            lines = report.lines(page)[:MOST_LINES]
        if not lines:
            self._trial.record.note(f"not traced to lines: `{launch['name']}` may lack line info")
        return [
            {
                "location": place_of(line, self._trial.subject.root),
                "share": line.samples / launch["samples"],
                "stall": line.stall,
            }
            for line in lines
        ]

    def _output(self, command: list[str]) -> str:
        """Raises `Skip` if it fails. The check keeps what it printed, but for tables."""
        limit_s, status = self._trial.assignment.long_limit_s, None
        # A file, since a pipe would stay open for as long as any process that it left behind.
        with tempfile.TemporaryFile("w+", errors="replace", newline="") as printed:
            process = subprocess.Popen(
                command,
                cwd=self._folder,  # it reads settings from there
                stdin=subprocess.DEVNULL,
                stdout=printed,
                stderr=printed,
                start_new_session=True,
            )
            try:
                status = process.wait(limit_s)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            printed.seek(0)
            output = printed.read()
        remarks = (row for row in output.split("\n") if not row.startswith('"'))
        self._keep(f"$ {shlex.join(command)}")
        self._keep("\n".join(remarks))
        if status is None:
            raise Skip(f"Nsight Compute did not finish in {limit_s:g} s")
        if status:
            raise Skip(tool.why_it_failed(output))
        return output

    def _keep(self, text: str) -> None:
        artifacts, end = self._trial.record.artifacts, text.strip()[-_KEPT_CHARACTERS:]
        artifacts["profiler"] = f"{artifacts.get('profiler', '')}\n{end}".strip()


def place_of(line: report.Line, root: Path | None) -> places.Place:
    """A binary from the cache names the folder of whichever process compiled it."""
    path = PurePath(line.path)

    def parts_in_common(file: Path) -> int:
        return sum(map(operator.eq, reversed(path.parts), reversed(file.parts)))

    _, installed, name = line.path.rpartition("-packages/")
    sent = root.rglob("*") if root and not installed else []
    namesakes = [file for file in sent if file.name == path.name]
    file = max(namesakes, key=parts_in_common, default=path)
    elsewhere = places.Place(name if installed else path.name, line.number, line.text[:300])
    return places.place(str(file), line.number) or elsewhere
