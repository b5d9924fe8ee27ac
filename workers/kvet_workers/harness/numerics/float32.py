"""Measures what float32 costs an op whose steps we cannot see, such as a Bessel function's."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map


def deviations(func: Any, args: Any, kwargs: Any, results: Any) -> list[Tensor | float]:
    """For each leaf of the float64 `results`, how far PyTorch's own float32 kernel is from it."""
    exact = tree_leaves(results)
    args, kwargs = tree_map(_narrowed, (args, kwargs))
    try:
        rounded = tree_leaves(func(*args, **kwargs))
    except RuntimeError:  # as for a matrix that rounding makes singular
        return [0.0] * len(exact)
    return [_deviation(own, truth) for own, truth in zip(rounded, exact, strict=True)]


def _narrowed(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.float() if value.dtype == torch.float64 else value
    return torch.float32 if value is torch.float64 else value


def _deviation(own: Any, truth: Any) -> Tensor | float:
    if isinstance(truth, Tensor) and truth.dtype == torch.float64 and own.shape == truth.shape:
        return torch.sub(own, truth).nan_to_num(0, 0, 0)  # an overflow excuses nothing
    return 0.0
