"""Many programs add to dw with neither atomics nor a lock."""

import parts
import triton
import triton.language as tl
from parts import BLOCK, dw_share


@triton.jit(do_not_specialize=["M", "N", "share"])
def kernel(DY, X, RSTD, DW, M, N, share):
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = dw_share(DY, X, RSTD, cols, M, N, share)
    tl.store(DW + cols, tl.load(DW + cols, cols < N, other=0.0) + total, cols < N)  # fault


def weight_gradient(dy, x, weight, rstd):
    M, N = parts.sizes(x)
    programs, share = parts.split(M)
    dw = rstd.new_zeros(N)
    kernel[(programs, parts.blocks(N))](dy.contiguous(), x.contiguous(), rstd, dw, M, N, share)
    return dw.to(weight.dtype)


rms_norm = parts.differentiable(dw=weight_gradient)
