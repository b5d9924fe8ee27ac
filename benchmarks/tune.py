"""Times launch settings around those that `kvet_kernels.tiling` chooses.

python benchmarks/tune.py [forward | backward] [MxN ...]
"""

import itertools
import math
import sys
from collections.abc import Iterator
from functools import partial
from unittest.mock import patch

import torch
from replay import SHAPES, Replay, compile_ahead, medians, tensor_sets
from triton.runtime.errors import OutOfResources

from kvet_kernels import ops, plans, tiling
from kvet_kernels.tiling import WARP_COLS, Tiling, ceil_div, power_of_two

SHOWN = 8
PHASES = ("forward", "backward")
SHARING = (1, 2, 4)  # programs on a multiprocessor
MOST_HELD = 20480  # elements that a multiprocessor's registers hold in backward, beside dw


def blocks(width: int, warps: int, most: int) -> Iterator[tuple[int, int, int]]:
    """Rows, columns and pieces that give a thread from 16 to `most` elements."""
    for cols in {min(power_of_two(width), warps * WARP_COLS // parts) for parts in (1, 2)}:
        pieces = min(ceil_div(width, cols), most * 32 * warps // cols)
        for rows in (1, 2, 4, 8, 16, 32, 64):
            if rows > 1 and (cols * pieces < width or rows * cols < warps * WARP_COLS):
                continue
            if 16 <= rows * cols * pieces // (32 * warps) <= most:
                yield rows, cols, pieces


def settings(phase: str, width: int) -> Iterator[Tiling | None]:
    """None stands for the rule's own choice."""
    width -= width % 8 if width >= 72 else 0  # a ragged row's edges take a piece of their own
    yield None
    for warps in (4, 8, 16, 32):
        if phase == "forward":
            yield from (Tiling(*block, warps) for block in blocks(width, warps, 64))
            continue
        for block, stages, programs in itertools.product(blocks(width, warps, 32), (3, 5), SHARING):
            if 4096 <= programs * math.prod(block) <= MOST_HELD and programs * warps <= 32:
                registers = min(2048 // (programs * warps) // 8 * 8, 255)
                if block[1] * block[2] >= min(width, 4096):
                    yield Tiling(*block, warps, stages, programs, registers)


def call(phase: str, tile: Tiling | None, x, weight, dy, rstd):
    getattr(plans, phase).cache_clear()
    with patch.object(tiling, phase, (lambda *_: tile) if tile else getattr(tiling, phase)):
        if phase == "forward":
            return ops.forward_op(x, weight, 1e-6)
        return ops.backward_op(dy, x, weight, rstd, True)


def fits(job: tuple[str, tuple[int, int], Tiling | None]) -> bool:
    phase, (rows, width), tile = job
    x = torch.ones(rows, width, dtype=torch.bfloat16, device="cuda")
    try:
        call(phase, tile, x, x[0], x, x.new_ones(rows, dtype=torch.float32))
    except OutOfResources:
        return False
    return True


def main() -> None:
    phases = [word for word in sys.argv[1:] if word in PHASES] or PHASES
    shapes = [tuple(map(int, word.split("x"))) for word in sys.argv[1:] if word not in PHASES]
    work = list(itertools.product(phases, shapes or SHAPES))
    compile_ahead(fits, [(phase, s, tile) for phase, s in work for tile in settings(phase, s[1])])
    torch.cuda.set_stream(torch.cuda.Stream())
    for phase, shape in work:
        sets = [
            (x, weight, dy, call("forward", None, x, weight, None, None)[1])
            for (x,), weight, (dy,) in tensor_sets(*shape, most=16)
        ]
        times = {}
        for tile in settings(phase, shape[1]):
            if fits((phase, shape, tile)):
                times |= medians({tile: Replay(partial(call, phase, tile), sets)}, 5)
        print(f"{phase} {shape}: the rule takes {times[None]:.1f} us")
        for tile in sorted(filter(None, times), key=times.__getitem__)[:SHOWN]:
            print(f"  {times[tile]:7.1f} {tuple(tile)}")


if __name__ == "__main__":
    main()
