"""A descriptor's length is rounded up to whole tiles, so it clips nothing."""

import triton
import triton.language as tl

from tests.zoo.right import descriptors
from tests.zoo.right.descriptors import ROWS, WIDTH, mean_of, tile_of


@triton.jit
def kernel(x, Y, length, width):
    sequence = tl.program_id(0)
    own, rows = Y + sequence * length * width, tl.cdiv(length, ROWS) * ROWS
    y = tl.make_tensor_descriptor(own, [rows, width], [width, 1], [ROWS, WIDTH])  # fault
    mean = mean_of(x, sequence, length)
    for row in range(0, length, ROWS):
        y.store([row, 0], (tile_of(x, sequence, row) - mean).to(y.dtype))


def centre(x):
    return descriptors.centre(x, kernel)
