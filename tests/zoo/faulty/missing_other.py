"""Masked lanes, whose values are undefined, feed the sum of squares."""

from functools import partial

import parts
import triton
import triton.language as tl
from parts import BLOCK, scale_row


@triton.jit
def kernel(X, W, Y, RSTD, N, eps):
    row = tl.program_id(0).to(tl.int64)
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(X + row * N + cols, cols < N).to(tl.float32)  # fault
        squares += x * x
    rstd = tl.rsqrt(tl.sum(squares) / N + eps)
    tl.store(RSTD + row, rstd)
    scale_row(X + row * N, W, Y + row * N, rstd, N)


rms_norm = parts.differentiable(partial(parts.forward, kernel=kernel))
