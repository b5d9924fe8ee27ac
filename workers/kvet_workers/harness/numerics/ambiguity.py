"""Whether a reference scatters different values to one element. PyTorch lets any of them win."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode


def scatters_ambiguously(call: Callable[[], object]) -> bool:
    with _Scatters() as scatters:
        call()
    return bool(scatters.lost_a_value)


class _Scatters(TorchDispatchMode):
    lost_a_value = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.namespace == "aten" and (pair := _read_back(func, result, *args)):
            kept, given = pair[0], pair[1].to(pair[0])
            self.lost_a_value |= bool(((kept != given) & ~(kept.isnan() & given.isnan())).any())
        return result


def _read_back(func: Any, result: Any, *args: Any) -> tuple[Tensor, Tensor] | None:
    """What a scatter's targets now hold, and what each was given."""
    match func.overloadpacket.__name__.strip("_"), args[1:]:
        case "index_put" | "index_put_impl", (indices, values, *options) if not any(options[:1]):
            return torch.ops.aten.index(result, indices), values
        case "scatter", (axis, index, Tensor() as values) if func._overloadname == "src":
            return result.gather(axis, index), values[tuple(map(slice, index.shape))]
        case "index_copy", (axis, index, values):
            return result.index_select(axis, index), values
        case "put", (index, values, *options) if not any(options):
            return result.take(index), values.reshape(index.shape)
    return None
