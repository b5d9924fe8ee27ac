"""Runs PyTorch code in float64."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only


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
        args, kwargs = tree_map_only(torch.dtype, _widened, (args, kwargs or {}))
        if not (func.is_view or func._schema.is_mutable):  # such as a table made at import
            args = tree_map_only(Tensor, lambda tensor: tensor.to(_widened(tensor.dtype)), args)
        return self.compute(func, args, kwargs)

    def compute(self, func: Any, args: Any, kwargs: Any) -> Any:
        return func(*args, **kwargs)


def is_discrete(dtype: torch.dtype) -> bool:
    """A cast to float8, like one to an integer, is part of what an op means."""
    return not dtype.is_floating_point or dtype.itemsize == 1


def _widened(dtype: torch.dtype) -> torch.dtype:
    return dtype if is_discrete(dtype) else torch.float64
