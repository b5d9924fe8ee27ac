"""Mixes a non-finite value into a tensor, as masks and padding do."""

import torch
from torch import Tensor

_SCATTERED = 0.25


def places(like: Tensor, generator: torch.Generator) -> Tensor:
    """Where the value goes. No row is filled, and one in five is spared.

    Rows take turns: a run at the start, none, scattered, all but the end, and a run at the end.
    A run covers whole blocks of a kernel whenever a row has a few.
    """
    width = like.shape[-1] if like.dim() else 1
    rows = like.numel() // max(width, 1)
    column = torch.arange(width, device=like.device)
    scattered = torch.rand(width, generator=generator, device=like.device) < _SCATTERED
    scattered &= column < width - 1
    start = column < width * 3 // 4
    if like.dim() < 2:
        return (scattered | (column < width // 2)).view(like.shape)
    nearly_all = column < width - max(width // 64, 1)
    turns = torch.stack([start, column < 0, scattered, nearly_all, column > width // 2])
    return turns[torch.arange(rows, device=like.device) % len(turns)].view(like.shape)


def mixed_in(values: Tensor, special: float, generator: torch.Generator) -> Tensor:
    return values.where(~places(values, generator), values.new_full((), special))
