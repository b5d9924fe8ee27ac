"""Builds a module for a case, and matches its parameters and buffers to the op's arguments."""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from kvet_workers.harness.candidate import signatures
from kvet_workers.harness.candidate.signatures import WIDTH, Binding, Misfit
from kvet_workers.harness.hooks import errors
from kvet_workers.harness.inputs import tensors
from kvet_workers.harness.inputs.arguments import Arguments

if TYPE_CHECKING:
    from kvet_workers.commands import Case, Op


@dataclass
class Built:
    module: nn.Module
    constructor: Binding
    held: dict[str, str]  # a parameter or buffer -> the argument that takes its place
    unmatched: list[str]  # the parameters that none does


def is_module(target: Any) -> bool:
    kind = target if isinstance(target, type) else type(target)
    return issubclass(kind, nn.Module)


def build(
    target: Any,
    op: Op,
    arguments: Arguments,
    values: Mapping[str, Any],
    extras: Sequence[str],
    device: str,
) -> Built:
    """`extras` are the names among `values` that only a parameter of that very name takes."""
    constructor = Binding([])
    if isinstance(target, nn.Module):
        module = copy.deepcopy(target) if device == "meta" else target
    else:
        constructor = _constructor(target, op, arguments, extras)
        args, kwargs = constructor.arguments(values)
        try:
            module = target(*args, **kwargs)
        except Exception as error:
            given = [f"{p.name}={values[n]!r:.40}" for p, n in constructor.parameters if n]
            raise Misfit(
                f"its constructor, given {', '.join(given) or 'nothing'}, "
                f"raised {errors.summary(error)}",
                "Pin a choice with --size NAME=VALUE, or pass a value with --arg. "
                "If it needs an object such as a config, return one from an input function.",
                errors.location(error),
            ) from error
    module = module.to(device)
    held = _held(module, op, arguments)
    unmatched = [name for name, _ in module.named_parameters() if name not in held]
    return Built(module, constructor, held, unmatched)


def with_state(
    arguments: Arguments, reference: Built, shared: Collection[str], case: Case, seed: int
) -> Arguments:
    """Adds the reference's own parameters, and those of its buffers that are `shared`."""
    kept = reference.module.state_dict(keep_vars=True)
    buffers = [n for n, _ in reference.module.named_buffers() if n in kept and n in shared]
    buffers = [name for name in buffers if name not in reference.held]
    names = [*reference.unmatched, *buffers]
    state = {name: _telling(kept[name], name, case, seed) for name in names}
    trained = [name for name in reference.unmatched if kept[name].requires_grad]
    return Arguments({**arguments.tree, **state}, [*arguments.trained, *trained], buffers, names)


def _telling(initial: Tensor, name: str, case: Case, seed: int) -> Tensor:
    """A module that ignored a weight of ones, or a bias of zeros, would pass with them."""
    values = initial.detach().clone()
    if not values.is_floating_point() or values.element_size() == 1:
        return values
    if values.numel() and bool(values.min() == values.max()):
        generator = tensors.generator_for(values.device, seed, name)
        values += tensors.floats(values.shape, values.dtype, "normal", generator, (0, 1))
    return values.to(getattr(torch, case.dtype))


def _constructor(target: Any, op: Op, arguments: Arguments, extras: Sequence[str]) -> Binding:
    parameters = [p for p in signatures.parameters_of(target)[1] if p.kind != p.VAR_POSITIONAL]
    parameters = [p for p in parameters if p.kind != p.VAR_KEYWORD]
    plain = [
        name for name in arguments.tree if name not in (*op.table, *arguments.holders.values())
    ]
    known = {spelling: name for name in plain for spelling in signatures.spellings(op, name)}
    unknown = [p for p in parameters if p.name not in extras and p.name.lower() not in known]
    # The first parameter that nothing names is taken for the width, as in RMSNorm(dim).
    width = [p for p in unknown[:1] if p.default is p.empty]
    # A table's few scalars may go by position. A function's arguments are mostly for `forward`.
    named = [known[p.name.lower()] for p in parameters if p.name.lower() in known]
    offered = named if op.function else plain
    bound = signatures.bind(op, parameters, offered, [*extras, *(p.name for p in width)])
    return Binding([(p, WIDTH if p in width else source) for p, source in bound.parameters])


def _held(module: nn.Module, op: Op, arguments: Arguments) -> dict[str, str]:
    """By name. Parameters then take in order the tensors that `forward` leaves."""
    names = [n for n, v in arguments.tree.items() if isinstance(v, Tensor) or n in op.table]
    spelt = {s: name for name in reversed(names) for s in signatures.spellings(op, name)}
    spelt |= {name.lower(): name for name in names}
    parameters = [name for name, _ in module.named_parameters()]
    held: dict[str, str] = {}
    for own in (*parameters, *(name for name, _ in module.named_buffers())):
        name = spelt.get(own.lower()) or spelt.get(own.lower().replace(".", "_"))
        if name and name not in held.values():
            held[own] = name
    forward = signatures.parameters_of(module.forward)[1]
    called = {spelt.get(p.name.lower()) for p in forward}
    known = {s for name in arguments.tree for s in signatures.spellings(op, name)}
    required = [p for p in forward if p.default is p.empty and p.kind != p.VAR_KEYWORD]
    unnamed = [p for p in required if p.name.lower() not in known]
    left = [name for name in names if name not in (*called, *held.values())]
    left = left[len(unnamed) if op.function else min(len(unnamed), 1) :]
    state = [name for name in arguments.state if name in left and name not in arguments.buffers]
    waiting = [own for own in parameters if own not in held]
    return held | dict(zip(waiting, state or left, strict=False))
