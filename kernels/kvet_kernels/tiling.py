"""Launch settings, chosen by rule from the width and the card. `benchmarks/tune.py` tests it."""

from functools import cache
from typing import NamedTuple

# Wider rows do not fit one program's registers, and are taken in blocks.
WIDEST_ROW = 16384
WIDE_BLOCK = 4096
# A multiprocessor must have asked memory for this much time's worth of bytes. More is slower again.
IN_FLIGHT_S = 1.8e-6


class Tiling(NamedTuple):
    rows: int
    cols: int
    warps: int
    stages: int = 1
    programs_per_multiprocessor: int = 1
    tail: int = 0  # more columns, in a block of their own


def power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


@cache
def forward(width: int) -> Tiling:
    if width > WIDEST_ROW:
        return Tiling(1, WIDE_BLOCK, 8)
    cols = power_of_two(width)
    # In a long row, fewer warps with more each spend less time waiting for the row's sum.
    return Tiling(max(2048 // cols, 1), cols, 4 if cols <= 2048 else cols // 2048)


@cache
def backward(width: int, read_bytes: int, shared_bytes: int, bytes_in_flight: int) -> Tiling:
    """`read_bytes` is the size of an element of x, one of dy, and one of any gradient to add."""
    cols, tail = WIDE_BLOCK if width > WIDEST_ROW else power_of_two(width), 0
    # Where a tile is one row, padding it by over half costs more than memory can hide. Only aligned
    # 16-bit rows leave the registers for a second block.
    if cols >= 8192 and width <= cols * 5 // 8 and width % 16 == 0 and read_bytes == 4:
        cols, tail = cols // 2, cols // 8
    programs = 2 if cols <= 128 else 1
    rows = 1 if tail else max((4096 if cols <= 1024 else 8192) // cols, 1)
    # Each stage but the one in registers holds a tile of each of those in shared memory.
    wanted = round(bytes_in_flight / (programs * rows * min(width, cols + tail) * read_bytes))
    room = (shared_bytes - 8192) // (programs * rows * (cols + tail) * read_bytes)
    stages = 1 + min(max(wanted, 2), room)
    return Tiling(rows, cols, rows * cols // 1024, stages, programs, tail)


@cache
def column_sum(most_rows: int) -> Tiling:
    return Tiling(power_of_two(most_rows), 16, 4)
