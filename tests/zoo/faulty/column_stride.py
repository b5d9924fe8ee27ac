"""Forward follows the row stride of x, but not its column stride."""

import parts
import triton
import triton.language as tl
from parts import inverse_rms, scale_row


@triton.jit(do_not_specialize=["stride_x", "N"])
def kernel(X, W, Y, RSTD, stride_x, N, eps):
    row = tl.program_id(0).to(tl.int64)
    rstd = inverse_rms(X + row * stride_x, N, eps)
    tl.store(RSTD + row, rstd)
    scale_row(X + row * stride_x, W, Y + row * N, rstd, N)


def forward(x, weight, eps):
    M, N = parts.sizes(x)
    y, rstd = parts.outputs(x)
    rows = x.reshape(M, N)
    kernel[(M,)](rows, weight.contiguous(), y, rstd, rows.stride(0), N, eps)  # fault
    return y, rstd


rms_norm = parts.differentiable(forward)
