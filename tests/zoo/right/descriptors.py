"""Centres sequences through tensor descriptors, and leaves every edge to their clipping."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

ROWS, WIDTH = tl.constexpr(32), tl.constexpr(64)


@triton.jit
def mean_of(x, sequence, length):
    total = tl.zeros([WIDTH], tl.float32)
    for row in range(0, length, ROWS):
        total += tl.sum(tile_of(x, sequence, row), 0)
    return total / length


@triton.jit
def tile_of(x, sequence, row):
    return x.load([sequence, row, 0]).reshape(ROWS, WIDTH).to(tl.float32)


@triton.jit
def kernel(x, Y, length, width):
    sequence = tl.program_id(0)
    own = Y + sequence * length * width
    y = tl.make_tensor_descriptor(own, [length, width], [width, 1], [ROWS, WIDTH])
    mean = mean_of(x, sequence, length)
    for row in range(0, length, ROWS):
        y.store([row, 0], (tile_of(x, sequence, row) - mean).to(y.dtype))


def centre(x, kernel=kernel):
    y = x.new_empty(x.shape)
    if y.numel():
        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=x.device))
        tiles = TensorDescriptor.from_tensor(
            x.new_empty(x.shape).copy_(x), [1, ROWS.value, WIDTH.value]
        )
        kernel[(len(x),)](tiles, y, *x.shape[1:])
    return y
