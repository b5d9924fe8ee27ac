"""Compares results that are promised to be the same, bit for bit."""

import torch
from torch import Tensor


def difference(first: Tensor, second: Tensor) -> str | None:
    """How two tensors of one shape differ, in words. All NaNs count as one."""
    differs = (first != second) & ~(first.isnan() & second.isnan())
    if not bool(differs.any()):
        return None
    at = torch.unravel_index(differs.flatten().byte().argmax(), differs.shape)
    return (
        f"differs in {int(differs.sum()):,} of {differs.numel():,} elements. "
        f"At {[int(index) for index in at]} it is {second[at].item():.9g}, "
        f"not {first[at].item():.9g}."
    )
