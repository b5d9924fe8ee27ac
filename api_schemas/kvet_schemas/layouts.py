"""Named ways to lay a tensor out in memory. Repro scripts embed this file: it imports no model."""

from collections.abc import Sequence
from typing import Literal

Layout = Literal[
    "contiguous", "transposed", "permuted", "sliced", "padded", "expanded", "scalar", "offset"
]

# A multiple of 16 keeps padded rows aligned, as the slices of a fused projection are.
ROW_PADDING = 16


def dense_strides(shape: Sequence[int]) -> list[int]:
    strides = [1] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        strides[axis] = strides[axis + 1] * max(shape[axis + 1], 1)
    return strides


def arrange(layout: Layout, shape: Sequence[int]) -> tuple[list[int], int]:
    """The strides and storage offset of `shape` in `layout`; dense where its rank is too low."""
    rank = len(shape)
    if layout == "transposed" and rank >= 2:
        return _swapped(shape, rank - 2, rank - 1), 0
    if layout == "permuted" and rank >= 3:
        return _swapped(shape, 0, 1), 0
    if layout == "sliced":
        return [2 * stride for stride in dense_strides(shape)], 0
    if layout == "padded" and rank >= 2:
        return dense_strides([*shape[:-1], shape[-1] + ROW_PADDING]), 0
    if layout == "expanded" and rank >= 2:
        return [0] * (rank - 1) + [1], 0
    if layout == "scalar":
        return [0] * rank, 0
    return dense_strides(shape), int(layout == "offset")


def in_order_of(strides: Sequence[int], shape: Sequence[int]) -> list[int]:
    """Dense strides for `shape`, with its axes in the order that `strides` give them."""
    axes = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    dense = dict(zip(axes, dense_strides([shape[axis] for axis in axes]), strict=True))
    return [dense[axis] for axis in range(len(shape))]


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """Elements from a tensor's first to its last, with any gaps between them."""
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def _swapped(shape: Sequence[int], first: int, second: int) -> list[int]:
    stored = list(shape)
    stored[first], stored[second] = stored[second], stored[first]
    strides = dense_strides(stored)
    strides[first], strides[second] = strides[second], strides[first]
    return strides
