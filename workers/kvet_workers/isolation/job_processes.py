"""A job's processes. Each loads the candidate once, and is replaced when it is spent."""

import re
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace

from kvet_schemas.findings import Finding, Location
from kvet_schemas.modes import MODES
from kvet_workers import protocol
from kvet_workers.commands import Describe, Load, Locate, Rehearse, RunCheck
from kvet_workers.engine.executor import Interrupted, NotLoaded, Stop
from kvet_workers.engine.plan import HEAVY_ELEMENTS
from kvet_workers.isolation.job_process import Died, JobProcess, OverMemory
from kvet_workers.isolation.pool import Pool
from kvet_workers.protocol import Answer, Command, Described, Loaded, Result, Undrawn
from kvet_workers.sanitizer import report as sanitizer_report

LOG_CHARACTERS = 2**16
_INTERPRETER = "interpreter"  # in the place of a tool, for a process without the card
_PYTHON_FRAME = re.compile(r'File ".*?/source/(.+?)", line (\d+) in')


class JobProcesses:
    """Safe to use from several threads: each call has a process to itself."""

    def __init__(self, pool: Pool, load: Load, stop: Callable[[], bool], closer: Executor) -> None:
        self.log = ""
        self.size = 0
        self._pool, self._load, self._stop, self._closer = pool, load, stop, closer
        self._idle: list[tuple[str | None, JobProcess]] = []
        self._started: list[JobProcess] = []
        self._lock = threading.Lock()

    def load(self, tool: str | None) -> Loaded:
        process, loaded = self._start(tool)
        self._release(tool, process)
        return loaded

    def describe(self, command: Describe) -> Described | Undrawn:
        process = self._acquire(None)
        reply: Answer = Result()
        try:
            reply = self._ask(process, command, protocol.LOAD)
        finally:
            if isinstance(reply, Result):
                self._dismiss(process)
            else:
                self._release(None, process)
        if isinstance(reply, Described | Undrawn):
            return reply
        assert isinstance(reply, Result)
        raise NotLoaded(reply)

    def run(self, command: RunCheck) -> Result:
        return self._result(
            command, command.mode, command.mode if MODES[command.mode].tool else None
        )

    def rehearse(self, command: Rehearse, stop: Stop) -> None:
        with suppress(NotLoaded, Interrupted, Died):
            process, _ = self._start(None)  # an idle one is for the first check
            try:
                process.ask(command, lambda: stop() or self._stop())
            finally:
                self._dismiss(process)

    @property
    def compiling(self) -> list[str]:
        return [binary for process in list(self._started) if (binary := process.compiling)]

    def locate(self, command: Locate) -> Result:
        return self._result(command, "eager", _INTERPRETER if self._pool.card else None)

    def _result(self, command: RunCheck | Locate, mode: str, tool: str | None) -> Result:
        try:
            process = self._acquire(tool)
        except NotLoaded as failure:
            return failure.result
        result = Result(spent=True)
        try:
            reply = self._ask(process, command, mode)
            assert isinstance(reply, Result)
            result = reply
            return result
        finally:
            if result.spent:
                self._dismiss(process)
            else:
                self._release(tool, process)

    def trim(self, keep: int) -> None:
        """Dismisses idle processes but for `keep` plain ones."""
        with self._lock:
            plain = [entry for entry in self._idle if entry[0] is None][:keep]
            dismissed = [entry for entry in self._idle if entry not in plain]
            self._idle = plain
        for _, process in dismissed:
            self._dismiss(process)

    def _acquire(self, tool: str | None) -> JobProcess:
        with self._lock:
            # The latest, which has most in its caches.
            entry = next((entry for entry in reversed(self._idle) if entry[0] == tool), None)
            if entry:
                self._idle.remove(entry)
        return entry[1] if entry else self._start(tool)[0]

    def _release(self, tool: str | None, process: JobProcess) -> None:
        with self._lock:
            self._idle.append((tool, process))

    def _dismiss(self, process: JobProcess) -> None:
        with self._lock:
            self.size -= 1
        self._closer.submit(process.close)

    def _start(self, tool: str | None) -> tuple[JobProcess, Loaded]:
        if self._pool.watch.disk_is_spent:
            raise NotLoaded(Result(skipped="the job has written all that it may to disk"))
        load = self._load
        if tool == _INTERPRETER:
            process, tool = self._pool.take_interpreter(), None
            load = replace(load, assignment=replace(load.assignment, device="cpu"))
        else:
            process = self._pool.take(tool)
        self._pool.watch.add(process)
        with self._lock:
            self.size += 1
            self._started.append(process)
        try:
            self._wait_until_ready(process, tool)
            reply = self._ask(process, load, protocol.LOAD)
            if isinstance(reply, Result):
                raise NotLoaded(reply)
            assert isinstance(reply, Loaded)
        except BaseException:
            self._dismiss(process)
            raise
        return process, reply

    def _wait_until_ready(self, process: JobProcess, tool: str | None) -> None:
        """No submitted code has run yet, so whatever goes wrong here is the lab's fault."""
        death = None
        try:
            process.wait_until_ready(self._stop)
        except Died as error:
            death = error
        output = process.take_output()
        if failure := sanitizer_report.tool_failure(sanitizer_report.report_in(output)):
            raise NotLoaded(Result(skipped=f"compute-sanitizer cannot run here: {failure}"))
        if death:
            raise NotLoaded(Result(error=f"a process {death} as it started: {output[-1500:]}"))
        if tool and sanitizer_report.BANNER not in output:
            raise NotLoaded(Result(error="compute-sanitizer did not attach to the process"))

    def _ask(self, process: JobProcess, command: Command, mode: str) -> Answer:
        death = None
        try:
            reply = process.ask(command, self._stop)
        except Died as error:
            reply, death = Result(spent=True), error
        output = process.take_output()
        with self._lock:
            self.log = (self.log + output)[:LOG_CHARACTERS]
        if isinstance(reply, Result):
            elements = command.case.elements if isinstance(command, RunCheck) else 0
            # On a large case, it may well be the float64 reference that took the memory.
            if isinstance(death, OverMemory) and elements > HEAVY_ELEMENTS["cpu"]:
                reply.skipped = f"the case is too big: checking it {death}"
            elif death and isinstance(command, Describe):  # the candidate was not called
                place = self._crash(death, output, mode).location
                at = f" (at {place.file}:{place.line}: {place.source})" if place else ""
                reply.bad_input = f"in the input function or the reference, the process {death}{at}"
            elif death:
                reply.findings.append(self._crash(death, output, mode))
                reply.artifacts["output"] = output[-LOG_CHARACTERS // 4 :]
            if mode in MODES and MODES[mode].tool:
                self._add_report(reply, output, mode, process)
        return reply

    def _crash(self, death: Died, output: str, mode: str) -> Finding:
        finding = Finding(kind="crash", mode=mode, message=f"the candidate's process {death}")
        # Python prints its stack, innermost first, on a fatal signal.
        frame = _PYTHON_FRAME.search(output.rpartition("Current thread")[2])
        if frame and frame[1] in self._load.files:
            lines = self._load.files[frame[1]].splitlines()[int(frame[2]) - 1 :]
            source = "".join(lines[:1]).strip()[:300]
            finding.location = Location(file=frame[1], line=int(frame[2]), source=source)
        return finding

    def _add_report(self, result: Result, output: str, mode: str, process: JobProcess) -> None:
        report = sanitizer_report.report_in(output)
        found = sanitizer_report.findings(report, mode, self._load.files, process.launches)
        if report:
            result.artifacts["report"] = report[: LOG_CHARACTERS // 2]
            # Past its print limit the tool says nothing more, and later cases would seem to pass.
            result.spent = True
        if failure := sanitizer_report.tool_failure(report):
            result.findings, result.error = [], f"compute-sanitizer failed: {failure}"
        elif any(finding.severity == "error" for finding in found):
            # The fault that the process saw is the sanitizer stopping the kernel.
            result.findings, result.error, result.skipped = found, None, None
            result.artifacts.pop("output", None)
        else:
            result.findings += found
