"""Squares are taken in the input's dtype, and overflow float16."""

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
        x = tl.load(X + row * N + cols, cols < N, other=0.0)
        squares += (x * x).to(tl.float32)  # fault
    rstd = tl.rsqrt(tl.sum(squares) / N + eps)
    tl.store(RSTD + row, rstd)
    scale_row(X + row * N, W, Y + row * N, rstd, N)


rms_norm = parts.differentiable(partial(parts.forward, kernel=kernel))
