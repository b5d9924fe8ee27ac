"""Backward divides by a row's squared length, so an all-zero row gives NaN."""

from functools import partial

import parts
import triton
import triton.language as tl
from parts import BLOCK, row_dot, store_dx


@triton.jit
def kernel(DY, X, W, RSTD, DX, N):
    row = tl.program_id(0).to(tl.int64)
    at = row * N
    rstd = tl.load(RSTD + row)
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(X + at + cols, cols < N, other=0.0).to(tl.float32)
        squares += x * x
    length = tl.sum(squares)
    projection = row_dot(DY + at, X + at, W, N) / length  # fault
    damping = length / N * rstd * rstd
    store_dx(DY + at, X + at, W, DX + at, rstd, projection * damping, N)


rms_norm = parts.differentiable(dx=partial(parts.input_gradient, kernel=kernel))
