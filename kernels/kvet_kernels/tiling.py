"""Launch settings, chosen by rule from the width and the card. `benchmarks/tune.py` tests it."""

from typing import NamedTuple

# A multiprocessor must have asked memory for this much time's worth of bytes. More is slower again.
IN_FLIGHT_S = 1.8e-6
WARP_COLS = 256  # a piece gives each of a warp's threads one vector of 8
WIDEST_BLOCK = 16384  # that a program's registers hold in backward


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


def forward(width: int, shifted: bool, element_bytes: int) -> Tiling:
    """For `shifted`, see `pieces`."""
    whole = power_of_two(width)
    if whole * element_bytes > 2**17:  # over half of a multiprocessor's registers
        return Tiling(1, 8192, 8 // element_bytes, 32)
    if width > WIDEST_BLOCK:  # with 64 registers, two programs of 16 warps share a multiprocessor
        warps = whole * element_bytes // 4096
        return Tiling(1, *_cut(width, shifted, warps), warps, registers=64)
    # In a long row, fewer warps with more each spend less time waiting for the row's sum.
    warps = 4 if whole <= 2048 else whole // 2048
    return Tiling(max(2048 // whole, 1), *_cut(width, shifted, warps), warps)


def backward(width: int, shifted: bool, read_bytes: int, card: Card) -> Tiling:
    """`read_bytes` is the size of an element of x, one of dy, and one of any gradient to add."""
    whole, programs = power_of_two(width), 2 if width <= 128 else 1
    if width > WIDEST_BLOCK:  # a program takes a part of each row, and holds three at a time
        # One works while the other waits for its row. It has a lane for each of the row's parts.
        warps, programs = (4, 2) if width <= 2**18 else (8, 1)
        rows, cols, pieces = 1, warps * WARP_COLS, 4 if read_bytes <= 6 else 2
    elif shifted and whole <= 4096:  # one works while the other waits for its rows' edges
        rows, cols, warps, programs = 4096 // whole, min(whole, 512), 4, 2
        pieces = ceil_div(width, cols)
    else:
        rows = max((4096 if whole <= 1024 else 8192) // whole, 1)
        warps = rows * whole // 1024
        cols, pieces = _cut(width, shifted, warps)
    # Each stage but the one in registers holds a tile of each input in shared memory.
    column_bytes = programs * rows * read_bytes
    wanted = round(card.bytes_in_flight / (min(width, cols * pieces) * column_bytes))
    room = (card.shared_bytes - 8192) // (cols * pieces * column_bytes)
    # Once it must spill, the assembler may otherwise leave most of the registers unused.
    registers = 128 if warps == 16 else None
    return Tiling(rows, cols, pieces, warps, 1 + min(max(wanted, 2), room), programs, registers)


def _cut(width: int, shifted: bool, warps: int) -> tuple[int, int]:
    """Columns and pieces. In a piece narrower than its warps, threads must swap the weight."""
    whole = power_of_two(width)
    cols = min(whole, warps * WARP_COLS)
    pieces = ceil_div(width, cols)
    if cols * pieces == whole <= 8192 and not shifted:  # a wider block spills
        return whole, 1
    return cols, pieces
