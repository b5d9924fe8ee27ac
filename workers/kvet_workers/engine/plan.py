"""Which mode runs on which case."""

from dataclasses import dataclass, field
from functools import cache
from typing import get_args

from kvet_schemas.cases import Case, complete
from kvet_schemas.jobs import Environment
from kvet_schemas.modes import MODES, Reach
from kvet_schemas.requests import JobRequest
from kvet_workers.commands import Budget, Describe
from kvet_workers.engine.cases import named
from kvet_workers.engine.cases.outline import Outline, outline_of
from kvet_workers.engine.cases.sources import Describer, FunctionSource, Source, TableSource
from kvet_workers.engine.cases.suites import Suite
from kvet_workers.engine.cases.writer import Planned, Writer
from kvet_workers.protocol import Described, Loaded, plain_case

# Past this, a case has the device to itself and is called no more often than needed.
HEAVY_ELEMENTS = {"cuda": 2**26, "cpu": 2**22}
# What a generated case may ask for.
BUDGETS = {"cuda": Budget(2**24, 2**26, 2000), "cpu": Budget(2**19, 2**22, 2000)}
# Originals, the candidate's copies, gradients, outputs and their snapshots.
COPIES_OF_INPUTS = 8


@dataclass
class Task:
    mode: str
    case: Case
    named: bool
    heavy: bool
    neighbours: list[Case] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass
class Plan:
    outline: Outline
    example: Case
    tasks: list[Task]


def first_example(request: JobRequest) -> Case:
    """A case to load the candidate with. An input function has not run yet."""
    op, dtype = request.spec, request.case_dtypes[0]
    if op.function:
        return complete(op, Case(dtype=dtype))
    return Writer(request, outline_of(TableSource(op, Loaded()), dtype), BUDGETS["cpu"]).example()


def plan(request: JobRequest, loaded: Loaded, environment: Environment, ask: Describer) -> Plan:
    """Case by case, each with its modes in the registry's order."""
    op, modes = request.spec, request.modes_on(environment.device)

    def weigh(case: Case) -> Described | None:
        most = environment.memory_bytes // 64
        told = ask(Describe(plain_case(op, case), Budget(most, most, 100_000)))
        return told if isinstance(told, Described) else None

    source: Source = (
        FunctionSource(request, ask, environment) if op.function else TableSource(op, loaded)
    )
    outline = outline_of(source, request.case_dtypes[0])
    least = weigh(outline.least.case) if op.function else outline.least.told
    writer = Writer(request, outline, _budget(BUDGETS[environment.device], least))
    example = writer.example()
    if isinstance(source, FunctionSource):
        named.require_known(request, outline, source)
        own = [named.drawn_case(case, source, example) for case in request.named_cases()]
    else:
        own = [_without(case, loaded) for case in request.named_cases()]
    cases = [Planned(case, "typical", named=True) for case in own]
    if suite := request.generated_suite:
        timed = any(MODES[mode].reach == "timed" for mode in modes)
        generated = Suite(request, writer, loaded, environment, weigh).cases(suite, timed)
        cases += [p for p in generated if p.case.id not in {case.id for case in own}]
    tasks = _tasks(cases, modes, writer, environment)
    if tasks and isinstance(source, FunctionSource):
        tasks[0].notes = [f"not varied: {reason}" for reason in source.untried.values()]
    return Plan(outline, example, tasks)


def is_heavy(case: Case, environment: Environment) -> bool:
    return case.elements > HEAVY_ELEMENTS[environment.device]


def too_big(case: Case, environment: Environment) -> str | None:
    needed = COPIES_OF_INPUTS * case.input_bytes
    if needed <= environment.memory_bytes:
        return None
    return (
        f"the case is too big: checking it takes about {needed / 2**30:,.0f} GiB of memory, "
        f"and {environment.card} has {environment.memory_bytes / 2**30:.0f}"
    )


def _tasks(
    cases: list[Planned], modes: list[str], writer: Writer, environment: Environment
) -> list[Task]:
    @cache
    def neighbours(index: int) -> list[Case]:
        return writer.neighbours(cases[index].case)

    tasks = {
        (mode, planned.case.id): Task(
            mode,
            planned.case,
            planned.named,
            planned.heavy or is_heavy(planned.case, environment),
            neighbours(index) if MODES[mode].resizes else [],
        )
        for index, planned in enumerate(cases)
        for mode in modes
        if planned.named or (_takes(mode, planned.reach) and planned.only in (None, mode))
    }
    return list(tasks.values())


def _budget(usual: Budget, least: Described | None) -> Budget:
    """An op whose least case is large, or whose sizes are pinned, still gets its suite."""
    if not least:
        return usual
    return Budget(
        max(usual.elements, 4 * least.elements),
        max(usual.peak or 0, 4 * least.peak),
        max(usual.operations, 4 * least.operations),
    )


def _takes(mode: str, reach: Reach | None) -> bool:
    own, order = MODES[mode].reach, get_args(Reach)
    if own == "timed" or reach is None:
        return own == "timed" and reach is None
    return order.index(reach) <= order.index(own)


def _without(case: Case, loaded: Loaded) -> Case:
    """The case without the optional inputs that the candidate does not take."""
    return case.model_copy(update={"inputs": case.inputs | dict.fromkeys(loaded.absent_inputs)})
