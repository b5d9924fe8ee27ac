"""The offset of a row wraps beyond 2^31 elements."""

from functools import partial

import parts
import triton
import triton.language as tl
from parts import inverse_rms, scale_row


@triton.jit(do_not_specialize=["N"])
def kernel(X, W, Y, RSTD, N, eps):
    row = tl.program_id(0)
    at = row * N  # fault
    rstd = inverse_rms(X + at, N, eps)
    tl.store(RSTD + row, rstd)
    scale_row(X + at, W, Y + at, rstd, N)


rms_norm = parts.differentiable(partial(parts.forward, kernel=kernel))
