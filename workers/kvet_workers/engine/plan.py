"""Which mode runs on which case."""

from dataclasses import dataclass
from typing import get_args

from kvet_schemas.cases import Case
from kvet_schemas.jobs import Environment
from kvet_schemas.modes import MODES, Reach
from kvet_schemas.requests import JobRequest
from kvet_workers.engine.cases import suites
from kvet_workers.engine.cases.suites import Planned
from kvet_workers.protocol import Loaded

# Past this, a case has the device to itself and is called no more often than needed.
HEAVY_ELEMENTS = {"cuda": 2**26, "cpu": 2**22}
HEAVY_ROWS_IN_INTERPRETER = 1024
# Originals, the candidate's copies, gradients, outputs and their snapshots.
COPIES_OF_INPUTS = 8


@dataclass
class Task:
    mode: str
    case: Case
    named: bool
    heavy: bool


def plan(request: JobRequest, loaded: Loaded, environment: Environment) -> list[Task]:
    """Case by case, each with its modes in the registry's order."""
    cases = [
        Planned(_without(case, loaded), "typical", named=True) for case in request.named_cases()
    ]
    if suite := request.generated_suite:
        named = {planned.case.id for planned in cases}
        generated = suites.generate(request, suite, loaded, environment)
        cases += [planned for planned in generated if planned.case.id not in named]
    tasks = {
        (mode, planned.case.id): Task(
            mode, planned.case, planned.named, planned.heavy or is_heavy(planned.case, environment)
        )
        for planned in cases
        for mode in request.modes_on(environment.device)
        if planned.named or (_takes(mode, planned.reach) and planned.only in (None, mode))
    }
    return list(tasks.values())


def is_heavy(case: Case, environment: Environment) -> bool:
    rows = case.elements // max([*case.shape[-1:], 1])
    slow = environment.interpreter and rows >= HEAVY_ROWS_IN_INTERPRETER
    return slow or case.elements > HEAVY_ELEMENTS[environment.device]


def too_big(case: Case, environment: Environment) -> str | None:
    needed = COPIES_OF_INPUTS * case.input_bytes
    if needed <= environment.memory_bytes:
        return None
    return (
        f"the case is too big: checking it takes about {needed / 2**30:,.0f} GiB of memory, "
        f"and {environment.card} has {environment.memory_bytes / 2**30:.0f}"
    )


def _takes(mode: str, reach: Reach | None) -> bool:
    own, order = MODES[mode].reach, get_args(Reach)
    if own == "timed" or reach is None:
        return own == "timed" and reach is None
    return order.index(reach) <= order.index(own)


def _without(case: Case, loaded: Loaded) -> Case:
    """The case without the optional inputs that the candidate does not take."""
    return case.model_copy(update={"inputs": case.inputs | dict.fromkeys(loaded.absent_inputs)})
