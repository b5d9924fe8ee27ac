"""Gives each new tensor margins of known bytes, which show a stray write and spoil a stray read."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

LEAST_BYTES, MOST_BYTES = 2**12, 2**20
_ALIGNMENT = 512  # of PyTorch's own allocations


@dataclass
class Margined:
    memory: Tensor  # of pairs of bytes: a margin, the tensor's own, and a margin
    margin: int  # in bytes
    size: int
    filling: int
    element_size: int
    description: str

    @property
    def address(self) -> int:
        return self.memory.data_ptr() + self.margin

    def stray_write(self) -> int | None:
        """The offset of the nearest element outside it that has changed."""
        changed = self.memory.view(torch.uint8) != torch.full_like(self.memory, self.filling).view(
            torch.uint8
        )
        after, before = (
            changed[self.margin + self.size :].nonzero(),
            changed[: self.margin].nonzero(),
        )
        if len(after):
            return (self.size + int(after[0])) // self.element_size
        return (int(before[-1]) - self.margin) // self.element_size if len(before) else None


class Margins(TorchDispatchMode):
    """Those of floats hold NaN if `poisoned` has the tensor's number or is None, and else zeros.

    Integers may be indices, and a wild one would turn the finding into a crash.
    """

    supports_higher_order_operators = True

    def __init__(self, poisoned: range | None = None) -> None:
        super().__init__()
        self.tensors: list[Margined] = []
        self._poisoned = poisoned

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "namespace", "") != "aten" or any(
            r.alias_info for r in func._schema.returns
        ):
            return result
        return tree_map_only(Tensor, lambda made: self._margined(made, func), result)

    def _margined(self, tensor: Tensor, func: Any) -> Tensor:
        if tensor.layout != torch.strided or tensor.is_meta or not tensor.numel():
            return tensor
        own, number = tensor.untyped_storage(), len(self.tensors)
        if any(own.data_ptr() == other.address for other in self.tensors):
            return tensor  # a view, though its schema does not say so
        size = own.nbytes()
        margin = min(max(size // _ALIGNMENT * _ALIGNMENT, LEAST_BYTES), MOST_BYTES)
        filling = 0
        if self._poisoned is None or number in self._poisoned:
            # NaN in every dtype of floats, and another one for each, so that a copy shows too.
            filling = -2 - number % 14 if tensor.is_floating_point() else 0
        pairs = margin + (size + 1) // 2
        memory = torch.full((pairs,), filling, dtype=torch.int16, device=tensor.device)
        inside = memory.untyped_storage()[margin : margin + size].copy_(own)
        made_by = f"a tensor of shape {list(tensor.shape)} from `{func.overloadpacket.__name__}`"
        self.tensors.append(Margined(memory, margin, size, filling, tensor.element_size(), made_by))
        return tensor.new_empty(0).set_(
            inside, tensor.storage_offset(), tensor.shape, tensor.stride()
        )
