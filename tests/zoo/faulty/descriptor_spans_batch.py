"""One descriptor holds every sequence, so a ragged last tile is stored over the next one."""

import triton
import triton.language as tl

from tests.zoo.right import descriptors
from tests.zoo.right.descriptors import ROWS, WIDTH, mean_of, tile_of


@triton.jit
def kernel(x, Y, length, width):
    sequence, tokens = tl.program_id(0), tl.num_programs(0) * length
    y = tl.make_tensor_descriptor(Y, [tokens, width], [width, 1], [ROWS, WIDTH])
    mean = mean_of(x, sequence, length)
    for row in range(0, length, ROWS):
        centred = (tile_of(x, sequence, row) - mean).to(y.dtype)
        y.store([sequence * length + row, 0], centred)  # fault


def centre(x):
    return descriptors.centre(x, kernel)
