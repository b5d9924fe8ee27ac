"""Times launch settings around those that `kvet_kernels.tiling` chooses.

python benchmarks/tune.py [MxN ...]
"""

import itertools
import sys
from functools import partial
from unittest.mock import patch

import torch
from replay import SHAPES, Replay, compile_ahead, medians, tensor_sets
from triton.runtime.errors import OutOfResources

from kvet_kernels import ops, tiling
from kvet_kernels.tiling import Tiling

SHOWN = 6


def settings(phase: str, width: int) -> list[Tiling | None]:
    """None stands for the rule's own choice."""
    cols = tiling.power_of_two(width)
    found: list[Tiling | None] = [None]
    for elements, warps in itertools.product(
        sorted({max(cols, 2**p) for p in range(10, 15)}), (2, 4, 8, 16, 32)
    ):
        for_each_thread = elements // (32 * warps)
        if phase == "forward" and 8 <= for_each_thread <= 64 and elements <= max(cols, 8192):
            found.append(Tiling(elements // cols, cols, warps))
        elif phase == "backward" and 8 <= for_each_thread <= 32 and warps >= 4 and elements >= 2048:
            for stages, programs in itertools.product((2, 3, 4), (1, 2, 3, 4)):
                if programs * elements <= 16384 and programs * warps <= 32:
                    found.append(Tiling(elements // cols, cols, warps, stages, programs))
    return found


def call(phase: str, tile: Tiling | None, x, weight, dy, rstd):
    with patch.object(tiling, phase, (lambda *_: tile) if tile else getattr(tiling, phase)):
        if phase == "forward":
            return ops.forward_op(x, weight, 1e-6)
        return ops.backward_op(dy, x, weight, rstd, True)


def fits(job: tuple[str, tuple[int, int], Tiling | None]) -> bool:
    phase, (rows, width), tile = job
    x = torch.empty(rows, width, dtype=torch.bfloat16, device="cuda")
    try:
        call(phase, tile, x, x[0], x, x.new_empty(rows, dtype=torch.float32))
    except OutOfResources:
        return False
    return True


def main() -> None:
    shapes = [tuple(map(int, shape.split("x"))) for shape in sys.argv[1:]] or SHAPES
    work = list(itertools.product(("forward", "backward"), shapes))
    compile_ahead(fits, [(phase, s, tile) for phase, s in work for tile in settings(phase, s[1])])
    torch.cuda.set_stream(torch.cuda.Stream())
    for phase, shape in work:
        sets = [(*t, ops.forward_op(t[0], t[1], 1e-6)[1]) for t in tensor_sets(*shape)[:16]]
        times = {}
        for tile in settings(phase, shape[1]):
            if fits((phase, shape, tile)):
                times |= medians({tile: Replay(partial(call, phase, tile), sets)}, 5)
        print(f"{phase} {shape}: the rule takes {times[None]:.1f} us")
        for tile in sorted(filter(None, times), key=times.__getitem__)[:SHOWN]:
            print(f"  {times[tile]:7.1f} {tuple(tile)}")


if __name__ == "__main__":
    main()
