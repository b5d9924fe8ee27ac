"""The weight's bytes are read as the input's dtype."""

from functools import partial

import parts
import triton
import triton.language as tl
from parts import inverse_rms, scale_row


@triton.jit
def kernel(X, W, Y, RSTD, N, eps):
    row = tl.program_id(0).to(tl.int64)
    rstd = inverse_rms(X + row * N, N, eps)
    tl.store(RSTD + row, rstd)
    weights = W.to(tl.pointer_type(X.dtype.element_ty))  # fault
    scale_row(X + row * N, weights, Y + row * N, rstd, N)


rms_norm = parts.differentiable(partial(parts.forward, kernel=kernel))
