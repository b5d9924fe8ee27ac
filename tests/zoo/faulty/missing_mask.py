"""The weight is read past its end, though the results are right."""

from functools import partial

import parts
import triton
import triton.language as tl
from parts import BLOCK, inverse_rms


@triton.jit(do_not_specialize=["N"])
def kernel(X, W, Y, RSTD, N, eps):
    row = tl.program_id(0).to(tl.int64)
    rstd = inverse_rms(X + row * N, N, eps)
    tl.store(RSTD + row, rstd)
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(X + row * N + cols, cols < N, other=0.0).to(tl.float32)
        w = tl.load(W + cols).to(tl.float32)  # fault
        tl.store(Y + row * N + cols, x * rstd * w, cols < N)


rms_norm = parts.differentiable(partial(parts.forward, kernel=kernel))
