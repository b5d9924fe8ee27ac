"""Launch settings, chosen by rule from the width and the card. `benchmarks/tune.py` tests it."""

from typing import NamedTuple

# A multiprocessor must have asked memory for this much time's worth of bytes. More is slower again.
IN_FLIGHT_S = 1.8e-6
WARP_COLS = 256  # a piece gives each of a warp's threads one vector of 8


class Card(NamedTuple):
    multiprocessors: int
    shared_bytes: int  # that one program may hold
    bytes_in_flight: int  # that each multiprocessor should have asked for
    overlaps: bool  # whether a kernel can start before the last has ended


class Tiling(NamedTuple):
    rows: int
    cols: int
    pieces: int
    warps: int
    stages: int = 1
    programs_per_multiprocessor: int = 1
    registers: int | None = None  # a thread's most

    @property
    def width(self) -> int:
        return self.cols * self.pieces


def power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def ceil_div(total: int, part: int) -> int:
    return -(-total // part)


def forward(width: int, read_bytes: int) -> Tiling:
    if width * read_bytes > 2**17:
        return Tiling(1, 8192, 4, 32)
    if width <= 1024:
        cols = min(power_of_two(width), WARP_COLS)
        return Tiling(1024 // cols, cols, ceil_div(width, cols), 4)
    warps = max(power_of_two(width) // 2048, 4)
    return Tiling(1, warps * WARP_COLS, ceil_div(width, warps * WARP_COLS), warps, registers=64)


def backward(width: int, read_bytes: int, card: Card) -> Tiling:
    if width > 16384:
        rows, cols, pieces, warps = 1, 2048, 4 if read_bytes <= 6 else 2, 8
    else:
        whole = power_of_two(width)
        rows = max((4096 if whole <= 1024 else 8192) // whole, 1)
        warps = rows * whole // 1024
        cols = min(whole, max(whole // 4, 128))
        pieces = ceil_div(width, cols)
    programs = 2 if width <= 128 else 1
    wanted = round(
        card.bytes_in_flight / (programs * rows * min(width, cols * pieces) * read_bytes)
    )
    room = (card.shared_bytes - 8192) // (programs * rows * cols * pieces * read_bytes)
    return Tiling(rows, cols, pieces, warps, 1 + min(max(wanted, 2), room), programs)
