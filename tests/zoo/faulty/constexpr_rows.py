"""The number of rows is a compile-time constant, so each batch size compiles anew."""

import parts
import triton
import triton.language as tl
from parts import inverse_rms, scale_row


@triton.jit(do_not_specialize=["N"])
def kernel(X, W, Y, RSTD, N, eps, M: tl.constexpr):  # fault
    row = tl.program_id(0).to(tl.int64)
    if row < M:
        rstd = inverse_rms(X + row * N, N, eps)
        tl.store(RSTD + row, rstd)
        scale_row(X + row * N, W, Y + row * N, rstd, N)


def forward(x, weight, eps):
    M, N = parts.sizes(x)
    y, rstd = parts.outputs(x)
    kernel[(M,)](x.contiguous(), weight.contiguous(), y, rstd, N, eps, M)
    return y, rstd


rms_norm = parts.differentiable(forward)
