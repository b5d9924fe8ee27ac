"""A callee that is fitted to one case's arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kvet_schemas.layouts import span
from kvet_workers.harness.candidate.modules import Built
from kvet_workers.harness.candidate.signatures import Binding
from kvet_workers.harness.inputs import trees
from kvet_workers.harness.inputs.arguments import Arguments

# Takes a case's tensors in their order, and gives the results that are judged, in theirs.
OpFunction = Callable[..., tuple[Tensor, ...]]

_OURS = "made by kernelvet"
# The nodes that a launcher leaves when it reshapes, casts or copies what it then writes.
_MOVES = (
    "View Reshape Clone Copy ToCopy Alias Transpose Permute TBackward Squeeze Unsqueeze".split()
)


class Outcome(NamedTuple):
    returned: Any
    written: dict[str, Any]  # the arguments that it may write, after the call


@dataclass
class Call:
    invoke: Callable[..., Any]  # takes args, kwargs and a module's state. Compilers see only this
    binding: Binding
    built: Built | None
    arguments: Arguments
    sizes: Mapping[str, Any]
    overrides: Mapping[str, Any]
    written: list[str]

    @property
    def takes(self) -> set[str]:
        """The names of the arguments that reach it."""
        built = self.built
        others = {*built.held.values(), *built.constructor.sources} if built else set()
        return self.binding.sources | others

    @property
    def parameter_names(self) -> list[str]:
        constructor = self.built.constructor.parameters if self.built else []
        return [parameter.name for parameter, _ in (*self.binding.parameters, *constructor)]

    def __call__(self, *tensors: Tensor) -> Outcome:
        values = {**self.sizes, **self.arguments.holding(tensors), **self.overrides}
        for name in self.written:
            values[name] = trees.mapped(_writable, values[name])
        held = self.built.held if self.built else {}
        args, kwargs = self.binding.arguments(values)
        state = {own: values[name] for own, name in held.items()}
        returned = self.invoke(tuple(args), kwargs, state)
        values |= {name: state[own] for own, name in held.items()}  # a buffer may be replaced
        return Outcome(returned, {name: values[name] for name in self.written})


def only_looks_differentiable(output: Tensor) -> bool:
    """Whether its graph is no more than our own copy of an input, which a kernel then wrote."""
    waiting: list[Any] = [output.grad_fn]
    seen = set(waiting)  # tuning copies a buffer back and forth, so paths are many
    for node in waiting:
        if node and _OURS in node.metadata:
            continue
        if not node or not node.name().rpartition("::")[2].startswith(tuple(_MOVES)):
            return False
        sources = {source for source, _ in node.next_functions if source} - seen
        waiting += sources
        seen |= sources
    return True


def _writable(leaf: Any) -> Any:
    """A copy: autograd forbids writing to a leaf, and the next call needs the same values."""
    if not isinstance(leaf, Tensor):
        return leaf
    if offset := leaf.storage_offset():
        memory = leaf.new_empty(offset + span(leaf.shape, leaf.stride()))
        copy = memory.as_strided(leaf.shape, leaf.stride(), offset).detach()
    else:
        copy = leaf.new_empty_strided(leaf.shape, leaf.stride())
    copy.copy_(leaf)
    if copy.grad_fn and not torch.compiler.is_compiling():
        copy.grad_fn.metadata[_OURS] = True  # type: ignore[index]
    return copy
