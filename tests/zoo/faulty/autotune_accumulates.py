"""Each trial run of the autotuner adds to dw, and nothing resets it."""

import parts
import triton
import triton.language as tl
from parts import BLOCK, dw_share

CONFIGS = [triton.Config({}, num_warps=4), triton.Config({}, num_warps=8)]


@triton.autotune(CONFIGS, key=["N"])  # fault
@triton.jit(do_not_specialize=["M", "N", "share"])
def kernel(DY, X, RSTD, DW, M, N, share):
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(DW + cols, dw_share(DY, X, RSTD, cols, M, N, share), cols < N)


def weight_gradient(dy, x, weight, rstd):
    M, N = parts.sizes(x)
    programs, share = parts.split(M)
    dw = rstd.new_zeros(N)
    kernel[(programs, parts.blocks(N))](dy.contiguous(), x.contiguous(), rstd, dw, M, N, share)
    return dw.to(weight.dtype)


rms_norm = parts.differentiable(dw=weight_gradient)
