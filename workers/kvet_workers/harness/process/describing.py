"""Runs an op's inputs and reference on some choices, and says what was drawn and what it cost."""

from __future__ import annotations

import dataclasses
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from kvet_schemas import limits
from kvet_workers.harness import watchdog
from kvet_workers.harness.candidate.subject import Subject
from kvet_workers.harness.contest.endings import Refusal
from kvet_workers.harness.faults import BadInput, Fault, Impossible, Rejected, Skip, TooBig
from kvet_workers.harness.hooks import errors
from kvet_workers.harness.inputs import tensors
from kvet_workers.harness.inputs.arguments import Arguments
from kvet_workers.harness.inputs.draw import Draw, Drawn
from kvet_workers.harness.inputs.function import FunctionSource
from kvet_workers.harness.inputs.weighing import Scales
from kvet_workers.harness.numerics.expectation import Expectation
from kvet_workers.harness.problems import describing
from kvet_workers.harness.problems.subject import Solution

if TYPE_CHECKING:
    from kvet_workers.commands import Case, Describe

_SHOWN_INTEGERS = 8


def describe(subject: Subject, command: Describe) -> dict[str, Any]:
    """The fields of a `Described` or an `Undrawn`."""
    if isinstance(subject, Solution):
        return describing.describe(subject, command)
    source, draw = subject.source, None
    if isinstance(source, FunctionSource):
        draw = source.draw_for(command.case, most=command.budget.elements)
    try:
        answer = {"type": "described", **_described(subject, command, draw)}
    except Fault as fault:
        # A module's constructor may turn down a value of a choice. That is a limit, not a fault.
        cause = fault.__cause__
        if command.first or not (
            cause and (isinstance(cause, Refusal) or errors.is_refusal(cause))
        ):
            raise
        answer = {"type": "undrawn", "reason": fault.message, "refused": True}
    except Skip as unfit:
        answer = {"type": "undrawn", "reason": str(unfit), "too_big": isinstance(unfit, TooBig)}
        answer["needs"] = unfit.needs if isinstance(unfit, Impossible) else 0
    answer["sizes"] = {
        name: {"value": n, "bounds": {"min": r[0], "max": r.stop - 1, "multiple_of": r.step}}
        for name, (n, r) in (draw.sizes if draw else {}).items()
    }
    return answer


def _described(subject: Subject, command: Describe, draw: Draw | None) -> dict[str, Any]:
    case, budget, source = command.case, command.budget, subject.source
    scales = Scales(budget)
    with scales:
        if draw and isinstance(source, FunctionSource):
            arguments = source.drawn(draw, case)
        else:
            arguments = source.arguments(case, 0)
    first, tensor = next(iter(arguments.tensors.items()))
    if tensor.dim() > limits.RANK:
        raise BadInput(f"`{first}` has more than the limit of {limits.RANK} dimensions")
    elements = max(each.numel() for each in arguments.tensors.values())
    sizes = {name: size for name, (size, _) in draw.sizes.items()} if draw else case.dims
    case = dataclasses.replace(case, shape=[*tensor.shape], dims={**sizes}, elements=elements)
    _require_writable(subject, arguments)
    with watchdog.watching(subject.assignment.hang_limit_s):  # it builds modules
        with scales:
            arguments = subject.with_state(arguments, case)
        if command.first:
            _require_sound(subject, command.case, case, arguments)
        told = _drawn(subject, draw, case, arguments) if draw else {}
    if budget.peak and subject.assignment.op.reference:
        call = subject.reference_for(arguments, case)
        # Whether it takes the case is for each check to say.
        as_the_oracle_does = sdpa_kernel(SDPBackend.MATH)
        asking = subject.asking_reference(case)
        with suppress(Rejected), asking, torch.no_grad(), as_the_oracle_does, scales:
            call(*arguments.tensors.values())
    costs = {"peak": scales.peak, "operations": scales.operations, "work": scales.work}
    return {
        "first": arguments.holders[first],
        "shape": case.shape,
        "elements": elements,
        **costs,
        **told,
    }


def _require_sound(subject: Subject, wish: Case, case: Case, arguments: Arguments) -> None:
    assert isinstance(subject.source, FunctionSource)
    subject.source.require_repeatable(wish)
    for name in subject.assignment.op.mutates:
        if name not in arguments.tree:
            known = ", ".join(arguments.tree)
            raise BadInput(f"`mutates` names `{name}`, but the input function returns {known}")
    subject.require_fit(arguments, case)
    if subject.assignment.op.reference:
        with suppress(Rejected):  # the sizes here may be too small for it
            Expectation(subject, case, arguments, case)


def _require_writable(subject: Subject, arguments: Arguments) -> None:
    for name, tensor in arguments.tensors.items():
        axes = zip(tensor.shape, tensor.stride(), strict=True)
        shared = any(size > 1 and stride == 0 for size, stride in axes)
        if shared and arguments.holders[name] in subject.assignment.op.mutates:
            raise Impossible(f"`{name}` cannot be written, as its elements share memory")


def _drawn(subject: Subject, draw: Draw, case: Case, arguments: Arguments) -> dict[str, Any]:
    passed = {tensors.memory_of(t): arguments.holders[n] for n, t in arguments.tensors.items()}
    floats = (t.shape for t in arguments.tensors.values() if t.is_floating_point() and t.dim())
    takes = subject.candidate.fit(arguments, case).takes
    holders = set(arguments.holders.values())
    untaken = {
        name: "a tensor" if name in holders else str(draw.options.get(name, [value])[0])
        for name, value in arguments.tree.items()
        if name not in takes
        and (name in holders or name in draw.options or isinstance(value, (bool, type(None))))
    }
    return {
        "arguments": list(arguments.tree),
        "float_shape": list(next(floats, case.shape))[-limits.RANK :],
        "options": {n: {"value": v, "values": listed} for n, (v, listed) in draw.options.items()},
        "tensors": {name: _tensor(drawn, passed) for name, drawn in draw.tensors.items()},
        "unmet": draw.unmet,
        "untaken": untaken,
    }


def _tensor(drawn: Drawn, passed: dict[tuple[int, torch.dtype], str]) -> dict[str, Any]:
    tensor = drawn.tensor
    is_shown = not tensor.is_floating_point() and tensor.numel() <= _SHOWN_INTEGERS
    return {
        "case": dataclasses.asdict(drawn.case),
        "argument": passed.get(tensors.memory_of(tensor)),
        "unique": drawn.unique,
        "has_ends": not tensor.is_floating_point(),
        "shown": str(tensor.tolist()) if is_shown else None,
    }
