"""Runs PyTorch code in float64."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode


class Float64(TorchDispatchMode):
    """Keeps a reference in float64, though it casts to float32 or makes tensors of its own."""

    def __init__(self) -> None:
        super().__init__()
        self._outer: list[torch.dtype] = []

    def __enter__(self) -> Any:
        self._outer.append(torch.get_default_dtype())
        torch.set_default_dtype(torch.float64)
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        torch.set_default_dtype(self._outer.pop())
        super().__exit__(*error)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A tensor that is not wide yet may be a table made at import.
        args = tuple(_widened(args, tensors=not shares_memory(func)))
        kwargs = dict(zip(kwargs, _widened(kwargs.values(), False), strict=True)) if kwargs else {}
        return self.compute(func, args, kwargs)

    def compute(self, func: Any, args: Any, kwargs: Any) -> Any:
        return func(*args, **kwargs)


def is_discrete(dtype: torch.dtype) -> bool:
    """A cast to float8, like one to an integer, is part of what an op means."""
    return not dtype.is_floating_point or dtype.itemsize == 1


@cache
def shares_memory(func: Any) -> bool:
    """With an argument: it views one, or writes one."""
    return bool(func.is_view or func._schema.is_mutable)


def leaves_of(values: Iterable[Any]) -> list[Any]:
    """Of an op's arguments or results."""
    leaves = []
    for value in values:
        if isinstance(value, (list, tuple)):
            leaves += leaves_of(value)
        else:
            leaves.append(value)
    return leaves


def _widened(values: Iterable[Any], tensors: bool) -> list[Any]:
    """An op's arguments nest only in lists, and `tree_map` would cost more than most ops do."""
    wide = []
    for value in values:
        if isinstance(value, Tensor):
            if tensors and value.dtype is not torch.float64 and not is_discrete(value.dtype):
                value = value.to(torch.float64)
        elif isinstance(value, torch.dtype):
            value = value if is_discrete(value) else torch.float64
        elif type(value) in (list, tuple):
            value = type(value)(_widened(value, tensors))
        wide.append(value)
    return wide
