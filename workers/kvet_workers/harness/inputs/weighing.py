"""Counts what PyTorch code computes, and stops it before it passes a budget."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from kvet_workers.harness.faults import TooBig

if TYPE_CHECKING:
    from kvet_workers.commands import Budget

# An op that cannot make more elements than this simply runs. Asking first is slow.
_HARMLESS = 2**27


class Scales(TorchDispatchMode):
    def __init__(self, budget: Budget) -> None:
        super().__init__()
        self.operations = self.peak = self.work = 0
        self._most_operations, self._most = budget.operations, budget.peak or budget.elements

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "is_view", True):
            return func(*args, **kwargs)
        self.operations += 1
        if self.operations > self._most_operations:
            raise TooBig(f"it takes more than {self._most_operations:,} operations")
        if _greatest_result(args) > _HARMLESS:
            self._hold(_foreseen(func, args, kwargs))
        result = func(*args, **kwargs)
        self._hold(elements := _elements(result))
        self.peak, self.work = max(self.peak, elements), self.work + elements
        return result

    def _hold(self, elements: int) -> None:
        if elements > self._most:
            raise TooBig(f"it makes a tensor of {elements:,} elements")


def _elements(result: Any) -> int:
    return max((t.numel() for t in tree_leaves(result) if isinstance(t, Tensor)), default=0)


def _greatest_result(args: Any) -> int:
    leaves = tree_leaves(args)
    shapes = {leaf.shape for leaf in leaves if isinstance(leaf, Tensor)}
    sizes = [*map(math.prod, shapes), *(abs(leaf) for leaf in leaves if type(leaf) is int)]
    return math.prod(max(size, 1) for size in sizes)


def _foreseen(func: Any, args: Any, kwargs: Any) -> int:
    with suppress(Exception):  # not every op can do without data
        args, kwargs = tree_map_only(Tensor, lambda tensor: tensor.to("meta"), (args, kwargs))
        where = {"device": torch.device("meta")} if "device" in kwargs else {}
        unseeded = {name: value for name, value in kwargs.items() if name != "generator"}
        return _elements(func(*args, **unseeded | where))
    return 0
