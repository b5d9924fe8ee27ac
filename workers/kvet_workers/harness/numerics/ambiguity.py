"""Where a reference scatters different values to one element, PyTorch lets any of them win."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from kvet_workers.harness.numerics.float64 import Float64

if TYPE_CHECKING:
    from kvet_workers.harness.numerics.oracle import ReferenceCall, Results

_NOISE = 2**-32  # between two calls in float64, whose atomic sums come in any order


def open_elements(call: ReferenceCall, exact: Results) -> Results:
    """Of each result that has any, the elements that depend on which value wins."""
    arithmetic = _SpoilingScatters()
    with call.blaming():
        spoilt = call.answer(arithmetic)
    if not arithmetic.has_spoilt:
        return {}
    masks = {
        k: _differ(t, exact[k], _NOISE) for k, t in spoilt.items() if t.shape == exact[k].shape
    }
    return {key: mask for key, mask in masks.items() if mask.any()}


class _SpoilingScatters(Float64):
    """Gives each such element a value of no writer's, which then spreads to all that uses it."""

    has_spoilt = False

    def compute(self, func: Any, args: Any, kwargs: Any) -> Any:
        result = func(*args, **kwargs)
        if func.namespace != "aten" or not (scatter := _scatter(func, *args)):
            return result
        targets_in, values = scatter
        lost = _differ(targets_in(result), values.to(result))
        if lost.any():
            self.has_spoilt = True
            numbers = torch.arange(result.numel(), device=result.device).view(result.shape)
            is_open = torch.isin(numbers, targets_in(numbers).masked_select(lost))
            # An integer may be an index, so it stays small.
            other = (
                torch.full_like(result, torch.nan) if result.is_floating_point() else result == 0
            )
            result.copy_(other.to(result).where(is_open, result))
        return result


def _scatter(func: Any, *args: Any) -> tuple[Callable[[Tensor], Tensor], Tensor] | None:
    """How to read a scatter's targets out of a tensor, and the value that each is given."""
    match func.overloadpacket.__name__.strip("_"), args[1:]:
        case "index_put" | "index_put_impl", (indices, values, *options) if not any(options[:1]):
            return lambda tensor: torch.ops.aten.index(tensor, indices), values
        case "scatter", (axis, index, Tensor() as values) if (
            func._overloadname == "src" and index.numel()
        ):
            return lambda tensor: tensor.gather(axis, index), values[(*map(slice, index.shape),)]
        case "index_copy", (axis, index, values):
            return lambda tensor: tensor.index_select(axis, index), values
        case "put", (index, values, *options) if not any(options):
            return lambda tensor: tensor.take(index), values.reshape(index.shape)
    return None


def _differ(one: Tensor, other: Tensor, share: float = 0) -> Tensor:
    return ~one.double().isclose(other.double(), share, 0, equal_nan=True)
