"""Launch settings, chosen by rule from the row width. `benchmarks/tune.py` tests the rules."""

from functools import cache
from typing import NamedTuple

# Wider rows do not fit one program's registers, and are taken in blocks.
WIDEST_ROW = 16384
WIDE_BLOCK = 4096


class Tiling(NamedTuple):
    rows: int
    cols: int
    warps: int
    stages: int = 1
    programs_per_multiprocessor: int = 1


def power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


@cache
def forward(width: int) -> Tiling:
    if width > WIDEST_ROW:
        return Tiling(1, WIDE_BLOCK, 8)
    cols = power_of_two(width)
    return Tiling(max(2048 // cols, 1), cols, min(max(cols // 512, 4), 16))


@cache
def backward(width: int, tile_bytes_per_element: int, shared_bytes: int) -> Tiling:
    cols = WIDE_BLOCK if width > WIDEST_ROW else power_of_two(width)
    rows = max(4096 // cols, 1)
    per_multiprocessor = 2 if rows * cols <= 4096 else 1
    # Each stage but the one in registers holds a tile of x and one of dy in shared memory.
    room = (shared_bytes - 8192) // per_multiprocessor
    stages = min(1 + room // (rows * cols * tile_bytes_per_element), 3)
    return Tiling(rows, cols, min(rows * cols // 512, 16), stages, per_multiprocessor)


@cache
def column_sum(most_rows: int) -> Tiling:
    return Tiling(power_of_two(most_rows), 16, 4)
