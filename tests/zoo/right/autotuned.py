"""RMSNorm with autotuned block sizes; dw is reset between trial runs."""

import torch
import triton
import triton.language as tl

CONFIGS = [triton.Config({"BLOCK": 512}, num_warps=2), triton.Config({"BLOCK": 2048}, num_warps=8)]


@triton.autotune(CONFIGS, key=[])
@triton.jit(do_not_specialize=["N"])
def forward_kernel(X, W, Y, RSTD, N, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(X + row * N + cols, cols < N, other=0.0).to(tl.float32)
        squares += x * x
    rstd = tl.rsqrt(tl.sum(squares) / N + eps)
    tl.store(RSTD + row, rstd)
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(X + row * N + cols, cols < N, other=0.0).to(tl.float32)
        w = tl.load(W + cols, cols < N, other=0.0).to(tl.float32)
        tl.store(Y + row * N + cols, x * rstd * w, cols < N)


@triton.jit(do_not_specialize=["N"])
def dx_kernel(DY, X, W, RSTD, DX, N, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    rstd = tl.load(RSTD + row)
    dots = tl.zeros([BLOCK], tl.float32)
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(X + row * N + cols, cols < N, other=0.0).to(tl.float32)
        dy = tl.load(DY + row * N + cols, cols < N, other=0.0).to(tl.float32)
        w = tl.load(W + cols, cols < N, other=0.0).to(tl.float32)
        dots += dy * w * x
    along = tl.sum(dots) * rstd * rstd / N
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(X + row * N + cols, cols < N, other=0.0).to(tl.float32)
        dy = tl.load(DY + row * N + cols, cols < N, other=0.0).to(tl.float32)
        w = tl.load(W + cols, cols < N, other=0.0).to(tl.float32)
        tl.store(DX + row * N + cols, (dy * w - x * along) * rstd, cols < N)


@triton.autotune(CONFIGS, key=[], reset_to_zero=["DW"])
@triton.jit(do_not_specialize=["M", "N"])
def dw_kernel(DY, X, RSTD, DW, M, N, BLOCK: tl.constexpr):
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    for row in range(tl.program_id(0), M, tl.num_programs(0)):
        at = tl.cast(row, tl.int64) * N + cols
        x = tl.load(X + at, cols < N, other=0.0).to(tl.float32)
        dy = tl.load(DY + at, cols < N, other=0.0).to(tl.float32)
        total += dy * (x * tl.load(RSTD + row))
    tl.atomic_add(DW + cols, total, cols < N)


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps):
        x, weight = x.contiguous(), weight.contiguous()
        M, N = x.shape[:-1].numel(), x.shape[-1]
        y, rstd = x.new_empty(x.shape), x.new_empty(M, dtype=torch.float32)
        forward_kernel[(M,)](x, weight, y, rstd, N, eps)
        ctx.save_for_backward(x, weight, rstd)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, weight, rstd = ctx.saved_tensors
        M, N = len(rstd), len(weight)
        dy, dx = dy.contiguous(), x.new_empty(x.shape)
        dw = rstd.new_zeros(N)

        def grid(meta):
            return min(M, 128), triton.cdiv(N, meta["BLOCK"])

        dx_kernel[(M,)](dy, x, weight, rstd, dx, N, BLOCK=1024)
        dw_kernel[grid](dy, x, rstd, dw, M, N)
        return dx, dw.to(weight.dtype), None


def rms_norm(x, weight, eps=1e-6):
    return RMSNorm.apply(x, weight, eps)
