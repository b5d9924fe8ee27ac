"""Runs one job: plans its checks, deals them out, and diagnoses what they find."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import TypeVar

from kvet_schemas.cases import Case, complete
from kvet_schemas.findings import Finding
from kvet_schemas.jobs import Check, Timing
from kvet_schemas.modes import MODES
from kvet_schemas.requests import Candidate, JobRequest
from kvet_schemas.workers import Ending
from kvet_workers.commands import Assignment, Load, RunCheck
from kvet_workers.engine import bench, outcomes, plan, rehearsals
from kvet_workers.engine.cases.sources import BadChoices
from kvet_workers.engine.coverage import Tally
from kvet_workers.engine.diagnosis import locating, merging, repro, shrinking
from kvet_workers.engine.executor import Executor, Interrupted, Listener, LoadedCandidate, NotLoaded
from kvet_workers.engine.gates import Gates
from kvet_workers.engine.plan import Planner, Task
from kvet_workers.engine.rejections import Rejections
from kvet_workers.protocol import Result, plain_case, plain_op

Item = TypeVar("Item")

HANG_LIMIT_S, LONG_LIMIT_S = 30.0, 300.0
INTERPRETER_BUDGET_S = 30.0  # for one generated case
COMPILE_LIMIT_S = 20  # for one wide binary of a generated case
MOST_SHRUNK = 4
QUICK_CONFIGURATIONS = 2  # each is a compilation, and a library's kernel may have dozens


def run(
    request: JobRequest, executor: Executor, listener: Listener
) -> tuple[list[Finding], Ending]:
    """`listener` gets each check as it ends."""
    try:
        job = _Job(request, executor, listener)
    except BadChoices as error:
        return [], Ending(bad_input=str(error))
    return job.run()


class _Job:
    def __init__(self, request: JobRequest, executor: Executor, listener: Listener) -> None:
        self._request, self._executor, self._listener = request, executor, listener
        self._op, self._environment = request.spec, executor.environment
        self._deadline = time.monotonic() + request.timeout_s
        self._example = plan.first_example(request)
        self._load = self._load_command(request.subject)
        self._candidate = executor.open(self._load, self._stop)
        listener.compiling = lambda: self._candidate.compiling
        self._baseline = None
        if request.baseline:
            load = self._load_command(request.baseline, is_baseline=True)
            self._baseline = executor.open(load, self._stop)
        self._gates, self._coverage = Gates(request.fail_fast), Tally()
        self._rejections = Rejections()
        self._bad_input: str | None = None
        self._planner: Planner | None = None
        self._tasks: list[Task] = []
        self._checks: dict[tuple[str, str], Check] = {}
        self._so_far: list[Finding] = []  # grouped, so that one more costs little
        self._time_spent: dict[str, float] = {}

    def run(self) -> tuple[list[Finding], Ending]:
        out_of_time = False
        try:
            try:
                self._run_checks()
            except Interrupted:
                out_of_time = True
                for task in self._tasks:
                    if (task.mode, task.case.id) not in self._checks:
                        self._record(task, Result(skipped="the job ran out of time"))
            findings = self._findings()
            if not out_of_time and not self._bad_input:
                with self._stage("shrink"):
                    findings = self._shrunk(findings)
                if any(map(locating.can_locate, findings)):
                    with self._stage("locate"):
                        findings = locating.located(
                            self._request,
                            findings,
                            self._example,
                            self._checks.values(),
                            self._candidate,
                        )
            findings = [self._self_contained(finding) for finding in findings]
        finally:
            for candidate in filter(None, (self._candidate, self._baseline)):
                candidate.trim(0)
        return findings, Ending(
            out_of_time=out_of_time,
            bad_input=self._bad_input or self._rejections.mistake(bool(self._op.function)),
            repro=repro.script(self._load.assignment, findings, self._command_for),
            log=self._candidate.log,
            time_spent=self._time_spent,
            coverage=self._coverage.total(),
        )

    def _run_checks(self) -> None:
        with self._stage("load"):
            if not self._plan():
                return
        with rehearsals.meanwhile(self._to_rehearse()) as wait_for_binaries:
            self._run_planned(wait_for_binaries)

    def _to_rehearse(self) -> list[tuple[LoadedCandidate, list[RunCheck]]]:
        """An untrusted job's processes share no cache."""
        request, on_gpu = self._request, self._environment.device == "cuda"
        if not (on_gpu and request.generated_suite) or request.untrusted:
            return []
        light = [task for task in self._tasks if not plan.is_heavy(task.case, self._environment)]
        checks = [self._bare_command(task) for task in light]
        timed = [check for check in checks if check.mode == "bench"]
        return [(self._candidate, checks), *([(self._baseline, timed)] if self._baseline else [])]

    def _run_planned(self, wait_for_binaries: Callable[[], object]) -> None:
        with self._stage("first checks"):
            self._run_first(self._tasks)
            self._replace_refused()
        light = [t for t in self._tasks if not self._needs_whole_device(t)]
        # A sanitizer is slow to start, so one process takes all of a tool's cases.
        later = [task for task in light if MODES[task.mode].reach != "every"]
        tools = _grouped([task for task in later if MODES[task.mode].tool], lambda task: task.mode)
        tracers = [[task] for task in later if not MODES[task.mode].tool]
        tracers.sort(key=lambda tasks: not MODES[tasks[0].mode].slow)
        with self._stage("sanitizers and tracers"):
            self._in_parallel(self._run_all, tools + tracers)
        if alone := [task for task in self._tasks if self._needs_whole_device(task)]:
            timed = [task for task in alone if MODES[task.mode].reach == "timed"]
            self._candidate.trim(1)
            with self._stage("large cases"):
                self._run_all([task for task in alone if task not in timed])
            with self._stage("bench"):
                if not all(map(self._gates.reason, timed)):
                    wait_for_binaries()  # before it holds the card
                self._run_all(timed)

    def _run_first(self, tasks: list[Task]) -> None:
        first = [task for task in tasks if MODES[task.mode].reach == "every"]
        light = [task for task in first if not self._needs_whole_device(task)]
        self._in_parallel(self._run_all, _grouped(light, lambda task: task.case.id))

    def _replace_refused(self) -> None:
        def is_refused(case: Case) -> bool | None:
            checks = [check for check in self._checks.values() if check.case.id == case.id]
            kinds = {finding.kind for check in checks for finding in check.findings}
            return "refused" in kinds if checks else None

        assert self._planner
        try:
            for more in self._planner.instead(is_refused):
                self._tasks += more
                self._listener.plan(len(self._tasks))
                self._run_first(more)
        except NotLoaded as failure:
            self._bad_input = failure.result.bad_input or outcomes.BAD_INPUT

    def _plan(self) -> bool:
        request, unusable = self._request, self._executor.unusable
        modes = request.modes_on(self._environment.device)
        usable = [mode for mode in modes if mode not in unusable]
        tools = [mode for mode in usable if MODES[mode].tool]
        for tool in tools:
            self._executor.expect(tool, 1)
        if request.generated_suite and len(tools) < len(usable):
            self._executor.expect(None, self._executor.processes)
        try:
            loaded = self._candidate.load(tools[0] if tools and tools == usable else None)
            self._coverage.add(loaded.coverage)
            self._planner = Planner(request, loaded, self._environment, self._candidate.describe)
            self._tasks = self._planner.tasks()
        except BadChoices as error:
            self._bad_input = str(error)
            return False
        except NotLoaded as failure:
            self._bad_input = failure.result.bad_input
            if not self._bad_input:
                self._listener.plan(1)
                self._record(Task(modes[0], self._example, named=True, heavy=False), failure.result)
            return False
        self._example = self._planner.example
        self._listener.plan(len(self._tasks))
        return True

    def _needs_whole_device(self, task: Task) -> bool:
        return plan.is_heavy(task.case, self._environment) or MODES[task.mode].reach == "timed"

    def _run_all(self, tasks: list[Task]) -> None:
        for task in tasks:
            started = time.monotonic()
            reason = (
                (self._bad_input and outcomes.BAD_INPUT)
                or self._executor.unusable.get(task.mode)
                or plan.too_big(task.case, self._environment)
                or self._gates.reason(task)
            )
            timings: list[Timing] = []
            if reason:
                result = Result(skipped=reason)
            elif MODES[task.mode].reach == "timed":
                result, timings = self._bench(task)
            else:
                result = self._ask(task)
            self._record(task, result, timings, time.monotonic() - started)

    def _ask(self, task: Task) -> Result:
        alone = self._needs_whole_device(task)
        with self._executor.alone(self._stop) if alone else nullcontext():
            return self._candidate.run(self._command(task))

    def _bench(self, task: Task) -> tuple[Result, list[Timing]]:
        self._executor.settle(self._stop)
        command = self._command(task)
        with self._executor.alone(self._stop):
            result, timings = bench.measure(self._request, command, self._candidate, self._baseline)
        result.notes += self._executor.disturbances(
            list(filter(None, (self._candidate, self._baseline)))
        )
        return result, timings

    def _command(self, task: Task) -> RunCheck:
        smaller = self._planner.smaller_batches(task) if self._planner else []
        parts = [plain_case(self._op, part) for part in smaller]
        return replace(self._bare_command(task), parts=parts)

    def _bare_command(self, task: Task) -> RunCheck:
        case, example, *neighbours = (
            plain_case(self._op, case) for case in (task.case, self._example, *task.neighbours)
        )
        is_paced = self._environment.interpreter and not task.named
        budget_s = INTERPRETER_BUDGET_S if is_paced else None
        command = RunCheck(task.mode, case, example, neighbours, task.heavy, budget_s)
        if task.named or self._request.suite == "deep":
            return command
        return replace(command, compile_limit_s=COMPILE_LIMIT_S)

    def _command_for(self, mode: str, case: Case) -> RunCheck:
        """As a finding's check ran, but with all the time that it needs."""
        planned = (task for task in self._tasks if (task.mode, task.case.id) == (mode, case.id))
        task = next(planned, Task(mode, case, True, plan.is_heavy(case, self._environment)))
        return self._command(replace(task, named=True))

    def _record(
        self, task: Task, result: Result, timings: Iterable[Timing] = (), duration_s: float = 0
    ) -> None:
        check = outcomes.check_of(self._request, task, result)
        check.timings, check.duration_s = list(timings), round(duration_s, 3)
        with self._listener.lock:
            self._checks[task.mode, task.case.id] = check
            self._gates.note(check)
            if not task.named:  # the verdict tells of those
                self._rejections.note(task.case, result)
            self._bad_input = self._bad_input or result.bad_input
            self._coverage.add(result.coverage)
            if check.findings:
                self._so_far = merging.grouped([*self._so_far, *check.findings])
            self._listener.add(check, merging.merge(self._so_far) if check.findings else None)

    def _findings(self) -> list[Finding]:
        return merging.merge(f for check in self._checks.values() for f in check.findings)

    def _shrunk(self, findings: list[Finding]) -> list[Finding]:
        def probe(mode: str, case: Case) -> Check:
            task = Task(mode, case, named=False, heavy=plan.is_heavy(case, self._environment))
            known = self._checks.get((mode, case.id))
            if known and known.outcome != "skipped":
                return known
            reason = plan.too_big(case, self._environment) or self._unsafe(task)
            result = Result(skipped=reason) if reason else self._ask(task)
            return outcomes.check_of(self._request, task, result)

        def shrink(index: int) -> None:
            with suppress(Interrupted, NotLoaded):
                if self._planner:
                    outline = self._planner.outline
                    findings[index] = shrinking.shrink(
                        self._request, findings[index], outline, probe
                    )

        chosen = [index for index, found in enumerate(findings) if shrinking.can_shrink(found)]
        self._in_parallel(shrink, chosen[:MOST_SHRUNK])
        return merging.absorb(findings)

    def _unsafe(self, task: Task) -> str | None:
        """A kernel that is wrong on one case may overrun on a smaller one, into the heap."""
        if self._executor.survives_crashes or not self._environment.interpreter:
            return None
        found = self._ask(replace(task, mode="bounds")).findings if task.mode != "bounds" else []
        strays = any(finding.access and finding.severity == "error" for finding in found)
        return "it goes out of bounds" if strays else None

    def _self_contained(self, finding: Finding) -> Finding:
        """Its case must show it again when it is pinned or rerun outside `deep`."""
        forced = any(len(kernel.judged) > 1 for kernel in self._coverage.total())
        if not (forced and self._request.suite == "deep" and finding.mode == "eager"):
            return finding
        assert finding.case
        case = finding.case.model_copy(update={"id": "", "every_configuration": True})
        return finding.model_copy(update={"case": complete(self._op, case)})

    def _in_parallel(self, work: Callable[[Item], None], items: list[Item]) -> None:
        if self._executor.processes == 1:  # on this thread, where an author's debugger is
            for item in items:
                work(item)
            return
        with ThreadPoolExecutor(self._executor.processes, "lane") as lanes:
            list(lanes.map(work, items))

    def _stop(self) -> bool:
        return self._listener.revoked.is_set() or time.monotonic() > self._deadline

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self._time_spent[name] = round(time.monotonic() - started, 3)

    def _load_command(self, candidate: Candidate, is_baseline: bool = False) -> Load:
        request, op = self._request, self._op
        # A hang must show as one before the job as a whole runs out of time.
        assignment = Assignment(
            op=plain_op(op),
            entry=candidate.entry,
            args=candidate.args,
            env=candidate.env,
            backward=request.intent.backward,
            overwrites_grad=request.intent.overwrites_grad,
            batch_invariant=request.intent.batch_invariant,
            deterministic=request.intent.deterministic,
            tf32=request.intent.tf32,
            waived=[waiver.kind for waiver in request.intent.waivers],
            example=plain_case(op, self._example),
            seed=request.seed,
            device=self._environment.device,
            hang_limit_s=min(HANG_LIMIT_S, request.timeout_s / 2),
            long_limit_s=min(LONG_LIMIT_S, request.timeout_s / 2),
            is_baseline=is_baseline,
            every_configuration=request.suite == "deep",
            most_configurations=QUICK_CONFIGURATIONS if request.suite == "quick" else None,
            captures=request.captures,
        )
        # A baseline may lack the file that holds the job's reference.
        return Load(assignment=assignment, files=request.subject.files | candidate.files)


def _grouped(tasks: list[Task], key: Callable[[Task], str]) -> list[list[Task]]:
    groups: dict[str, list[Task]] = {}
    for task in tasks:
        groups.setdefault(key(task), []).append(task)
    return list(groups.values())
