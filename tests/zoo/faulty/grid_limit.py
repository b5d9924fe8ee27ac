"""Rows lie on a grid axis that ends at 65,535."""

import parts
import triton
import triton.language as tl
from parts import inverse_rms, scale_row


@triton.jit(do_not_specialize=["N"])
def kernel(X, W, Y, RSTD, N, eps):
    row = tl.program_id(1).to(tl.int64)
    rstd = inverse_rms(X + row * N, N, eps)
    tl.store(RSTD + row, rstd)
    scale_row(X + row * N, W, Y + row * N, rstd, N)


def forward(x, weight, eps):
    M, N = parts.sizes(x)
    y, rstd = parts.outputs(x)
    kernel[(1, M)](x.contiguous(), weight.contiguous(), y, rstd, N, eps)  # fault
    return y, rstd


rms_norm = parts.differentiable(forward)
