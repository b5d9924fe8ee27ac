"""The test that an author would write: three shapes, forward and backward, `assert_close`.

It borrows the op's inputs and reference, and the mended interpreter, and none of the checks.
"""

from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from kvet_schemas.requests import JobRequest
from kvet_workers.commands import RunCheck
from kvet_workers.engine.cases.writer import Writer
from kvet_workers.engine.instructions import to_load
from kvet_workers.engine.plan import BUDGETS, Planner, first_example
from kvet_workers.harness import checking, places
from kvet_workers.harness.candidate.subject import Subject
from kvet_workers.harness.compiler.configurations import Rule
from kvet_workers.harness.faults import Fault, Skip
from kvet_workers.harness.trial import Trial
from kvet_workers.in_process import LocalExecutor
from kvet_workers.protocol import plain_case

# As rtol and atol. None stands for the defaults of `assert_close`.
LADDER = (None, 1e-5, 1e-4, 1e-3, 1e-2, 2e-2, 5e-2, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0)
Tolerances = dict[str, float | None]  # by dtype and tensor


def tightest(request: JobRequest, root: Path) -> Tolerances:
    """That the kernel meets."""
    pairs: dict[str, list[tuple[Tensor, Tensor]]] = {}
    for name, got, wanted in _results(request, root):
        pairs.setdefault(name, []).append((got, wanted))
    return {
        name: next(step for step in LADDER if all(_is_close(*pair, step) for pair in seen))
        for name, seen in pairs.items()
    }


def passes(request: JobRequest, root: Path, tolerances: Tolerances) -> bool:
    try:
        return all(_is_close(*pair, tolerances[name]) for name, *pair in _results(request, root))
    except (Fault, Skip):
        return False


def _results(request: JobRequest, root: Path) -> Iterator[tuple[str, Tensor, Tensor]]:
    executor = LocalExecutor("cpu", root, {})
    load = to_load(request, executor.environment, first_example(request))
    with places.in_authors_process(), checking.prepared("cpu"):
        candidate = executor.open(load, lambda: False)
        planner = Planner(request, candidate.load(None), executor.environment, candidate.describe)
        subject = Subject(load.assignment, root)
        for check in _checks(request, planner):
            trial = Trial(subject, check)
            with trial.record.tuning.brief("cpu", rule=Rule(most=1)):
                run = trial.run()
            exact = trial.expectation.reference_call(
                run.inputs, run.incoming, [*run.trained]
            ).exact()
            for key, got in run.results.items():
                yield f"{check.case.dtype} {key}", got, exact[key].to(got.dtype)


def _checks(request: JobRequest, planner: Planner) -> Iterator[RunCheck]:
    """A round shape, a ragged one and one of several tiles, in the widest dtype and in a half."""
    outline, example = planner.outline, plain_case(request.spec, planner.example)
    writer = Writer(request, outline, BUDGETS["cpu"])
    for dims in (
        outline.sized([2] if outline.middle else [8], 256, others=32, length=16),
        outline.sized(writer.few, 257, others=33, length=19),
        outline.sized([1], 32, length=150) if outline.middle else outline.sized([67], 1000),
    ):
        for dtype in dict.fromkeys([writer.full, writer.half]):
            case = writer.plan("every", dims, dtype).case
            yield RunCheck("eager", plain_case(request.spec, case), example)


def _is_close(got: Tensor, wanted: Tensor, tolerance: float | None) -> bool:
    if tolerance is not None:
        got, wanted = got.double(), wanted.double()
    try:
        torch.testing.assert_close(got, wanted, rtol=tolerance, atol=tolerance, equal_nan=True)
    except AssertionError:
        return False
    return True
