"""The weight's gradient is summed in the input's dtype."""

from functools import partial

import parts
import triton
import triton.language as tl
from parts import BLOCK, dw_term


@triton.jit
def kernel(DY, X, RSTD, PARTIAL, M, N, share):
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    first = tl.program_id(0) * share
    total = tl.zeros([BLOCK], X.dtype.element_ty)  # fault
    for row in range(first, tl.minimum(first + share, M)):
        total = (total + dw_term(DY, X, RSTD, row, cols, N)).to(total.dtype)
    tl.store(PARTIAL + tl.program_id(0).to(tl.int64) * N + cols, total, cols < N)


def split(M):
    share = max(triton.cdiv(M, parts.PROGRAMS), 1024)
    return triton.cdiv(M, share), share


rms_norm = parts.differentiable(dw=partial(parts.weight_gradient, split=split, kernel=kernel))
