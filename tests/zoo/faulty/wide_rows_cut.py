"""Columns from 8,192 on are left at zero."""

import parts
import triton
import triton.language as tl
from parts import inverse_rms, scale_row


@triton.jit(do_not_specialize=["N", "width"])
def kernel(X, W, Y, RSTD, N, width, eps):
    row = tl.program_id(0).to(tl.int64)
    rstd = inverse_rms(X + row * N, N, eps)
    tl.store(RSTD + row, rstd)
    scale_row(X + row * N, W, Y + row * N, rstd, width)


def forward(x, weight, eps):
    M, N = parts.sizes(x)
    y, rstd = parts.outputs(x)
    width = min(N, 8192)  # fault
    kernel[(M,)](x.contiguous(), weight.contiguous(), y.zero_(), rstd, N, width, eps)
    return y, rstd


rms_norm = parts.differentiable(forward)
