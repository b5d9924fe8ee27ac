"""The vectorised path takes a contiguous x to start on a 16-byte boundary."""

import parts
import triton
import triton.language as tl
from parts import inverse_rms, scale_row


@triton.jit
def kernel(X, W, Y, RSTD, vectors, eps):
    N = vectors * 8
    row = tl.program_id(0).to(tl.int64)
    source = tl.multiple_of(X + row * N, 16)  # fault
    rstd = inverse_rms(source, N, eps)
    tl.store(RSTD + row, rstd)
    scale_row(source, W, Y + row * N, rstd, N)


def forward(x, weight, eps):
    M, N = parts.sizes(x)
    if N % 8:
        return parts.forward(x, weight, eps)
    y, rstd = parts.outputs(x)
    kernel[(M,)](x.contiguous(), weight.contiguous(), y, rstd, N // 8, eps)
    return y, rstd


rms_norm = parts.differentiable(forward)
