"""RMSNorm whose rows add to dw with atomics, in whatever order they finish."""

import torch
import triton
import triton.language as tl

COPIES = 32  # of dw, to spread contention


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
def backward_kernel(DY, X, W, RSTD, DX, DW, N, COPIES: tl.constexpr, BLOCK: tl.constexpr):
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
        tl.atomic_add(DW + row % COPIES * N + cols, dy * x * rstd, cols < N, sem="relaxed")


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps):
        x, weight = x.contiguous(), weight.contiguous()
        M, N = x.shape[:-1].numel(), x.shape[-1]
        y, rstd = x.new_empty(x.shape), x.new_empty(M, dtype=torch.float32)
        forward_kernel[(M,)](x, weight, y, rstd, N, eps, BLOCK=1024)
        ctx.save_for_backward(x, weight, rstd)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, weight, rstd = ctx.saved_tensors
        M, N = len(rstd), len(weight)
        dy, dx = dy.contiguous(), x.new_empty(x.shape)
        dw = rstd.new_zeros(COPIES, N)
        backward_kernel[(M,)](dy, x, weight, rstd, dx, dw, N, COPIES, BLOCK=1024)
        return dx, dw.sum(0).to(weight.dtype), None


def rms_norm(x, weight, eps=1e-6):
    return RMSNorm.apply(x, weight, eps)
