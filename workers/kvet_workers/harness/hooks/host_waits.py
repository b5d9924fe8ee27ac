"""Which of PyTorch's ops make the host wait for the GPU. A CUDA graph cannot record those."""

from typing import Any

import torch
from torch import Tensor

_NEEDS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def waits(func: Any, args: Any, kwargs: Any, result: Any) -> bool:
    match func.overloadpacket.__name__.strip("_"):
        case "index":
            return _has_mask(args[1])
        case "index_put" | "index_put_impl":  # with a plain number, it is a `masked_fill`
            return _has_mask(args[1]) and args[2].dim() > 0
        case "to_copy":
            return _crosses(args[0], result) and not kwargs.get("non_blocking")
        case "copy":
            return _crosses(args[1], result) and not any(args[2:])
        case "lift_fresh":  # `torch.tensor` has copied it from the host
            return not result.is_cpu
        case "repeat_interleave":
            return kwargs.get("output_size") is None
        case "is_nonzero":
            return True
    return not _NEEDS_VALUES.isdisjoint(func.tags)


def _has_mask(indices: list[Tensor | None]) -> bool:
    return any(at is not None and at.dtype in (torch.bool, torch.uint8) for at in indices)


def _crosses(source: Any, target: Tensor) -> bool:
    return isinstance(source, Tensor) and source.is_cpu != target.is_cpu
