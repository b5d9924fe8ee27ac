"""The order of a job's checks, and which of them run side by side."""

import heapq
import itertools
import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import TypeVar

from kvet_schemas.cases import Case
from kvet_schemas.modes import MODES
from kvet_workers.commands import RunCheck
from kvet_workers.engine import native, outcomes, plan
from kvet_workers.engine.executor import REHEARSER, NotLoaded
from kvet_workers.engine.plan import Task
from kvet_workers.engine.rehearsals import Rehearsals
from kvet_workers.engine.runner import Runner

Item = TypeVar("Item")


def run_all(runner: Runner) -> None:
    def is_to_come(check: RunCheck) -> bool:
        task = runner.planned(check.mode, check.case.id)
        return bool(task and not runner.has_ended(task) and not runner.reason_against(task))

    if runner.rehearses and runner.works_ahead and runner.request.generated_suite:
        light = [task for task in runner.tasks if not plan.is_heavy(task.case, runner.environment)]
        runner.rehearsals.queue([runner.bare_command(task) for task in light], is_to_come)
    _run_side_by_side(runner)
    if alone := [task for task in runner.tasks if runner.needs_whole_device(task)]:
        _run_alone(runner, alone)


def in_parallel(runner: Runner, work: Callable[[Item], None], items: list[Item]) -> None:
    if (lanes := runner.lanes) == 1:  # on this thread, where an author's debugger is
        for item in items:
            work(item)
        return
    with ThreadPoolExecutor(lanes, "lane") as threads:
        list(threads.map(work, items))


def _run_side_by_side(runner: Runner) -> None:
    first_have_ended = threading.Event()

    def run_after_first(tasks: list[Task]) -> None:
        for task in tasks:
            before = [t for t in runner.tasks if t.case.id == task.case.id and _is_first(t)]
            with runner.progress:
                while not (first_have_ended.is_set() or all(map(runner.has_ended, before))):
                    runner.progress.wait()
            runner.run([task])

    # With cores to spare, what is slow starts at once, and waits only for its own cases.
    has_room = runner.executor.processes > 2 and not runner.request.fail_fast
    early = [tasks for tasks in _later(runner) if has_room and _is_slow(tasks[0])]
    with ThreadPoolExecutor(thread_name_prefix="early") as threads:
        begun = [threads.submit(run_after_first, tasks) for tasks in early]
        try:
            with runner.stage("first checks"):
                _run_first(runner, runner.tasks)
                _replace_refused(runner)
                _add_for_native_code(runner)
        finally:
            with runner.progress:
                first_have_ended.set()
                runner.progress.notify_all()
        taken = {id(task) for tasks in early for task in tasks}
        rest = [[task for task in tasks if id(task) not in taken] for tasks in _later(runner)]
        with runner.stage("sanitizers and tracers"):
            in_parallel(runner, runner.run, rest)
            for each in begun:
                each.result()


def _run_first(runner: Runner, tasks: list[Task]) -> None:
    first = [task for task in tasks if _is_first(task) and not runner.needs_whole_device(task)]
    cases = _grouped(first, lambda task: task.case.id)
    in_parallel(runner, runner.run, with_the_largest_early(cases, runner.lanes))


def with_the_largest_early(cases: list[list[Task]], lanes: int) -> list[list[Task]]:
    """Cheap cases go first, for an early finding. But the largest get a quarter of the lanes at
    once, or the job would end with them running alone."""
    largest = heapq.nlargest(lanes // 4, cases, key=lambda tasks: math.prod(tasks[0].case.shape))
    others = [tasks for tasks in cases if not any(tasks is large for large in largest)]
    beside = lanes - len(largest)
    return [*others[:beside], *largest, *others[beside:]]


def _replace_refused(runner: Runner) -> None:
    def is_refused(case: Case) -> bool | None:
        checks = [check for check in list(runner.checks.values()) if check.case.id == case.id]
        kinds = {finding.kind for check in checks for finding in check.findings}
        return "refused" in kinds if checks else None

    assert runner.planner
    try:
        for more in runner.planner.instead(is_refused):
            runner.add(more)
            _run_first(runner, more)
    except NotLoaded as failure:
        runner.bad_input = failure.result.bad_input or outcomes.BAD_INPUT


def _add_for_native_code(runner: Runner) -> None:
    """Triton's compiler rules out some faults that other languages allow."""
    if not runner.is_native or runner.request.generated_suite in (None, "quick"):
        return
    if isinstance(runner.planner, plan.Planner):
        runner.add(more := runner.planner.for_vector_widths())
        _run_first(runner, more)
    runner.add(native.under_other_tools(runner.request, runner.tasks))


def _later(runner: Runner) -> list[list[Task]]:
    """A sanitizer is slow to start, so one process takes all of a tool's cases."""
    later = [t for t in runner.tasks if not (_is_first(t) or runner.needs_whole_device(t))]
    tools = _grouped([task for task in later if MODES[task.mode].tool], lambda task: task.mode)
    tracers = [[task] for task in later if not MODES[task.mode].tool]
    return tools + sorted(tracers, key=lambda tasks: not _is_slow(tasks[0]))


def _run_alone(runner: Runner, tasks: list[Task]) -> None:
    timed = [task for task in tasks if MODES[task.mode].reach == "timed"]
    if not all(map(runner.reason_against, tasks)):
        runner.candidate.trim(None, REHEARSER)
    with runner.stage("large cases"):
        runner.run([task for task in tasks if task not in timed])
    with runner.stage("bench"):
        if runner.rehearses and not all(map(runner.reason_against, timed)):
            _compile_ahead(runner, [task for task in timed if not runner.reason_against(task)])
        runner.run(timed)


def _compile_ahead(runner: Runner, timed: list[Task]) -> None:
    """So that nothing is compiled while they hold the card."""
    with ExitStack() as stack:
        sides = [runner.rehearsals]
        if runner.baseline:
            sides.append(stack.enter_context(closing(Rehearsals(runner.baseline))))
        for side, task in itertools.product(sides, timed):
            side.begin(runner.bare_command(task))
        for side in sides:
            side.wait()
    for candidate in filter(None, (runner.candidate, runner.baseline)):
        candidate.trim(None)


def _is_first(task: Task) -> bool:
    return MODES[task.mode].reach == "every"


def _is_slow(task: Task) -> bool:
    return MODES[task.mode].slow or MODES[task.mode].tool


def _grouped(tasks: list[Task], key: Callable[[Task], str]) -> list[list[Task]]:
    groups: dict[str, list[Task]] = {}
    for task in tasks:
        groups.setdefault(key(task), []).append(task)
    return list(groups.values())
