"""Add and RMSNorm that round the sum, and then again before the weight, as Llama does."""

import torch
import triton
import triton.language as tl


@triton.jit
def rounded_sum(X, RESIDUAL, at, inside):
    x = tl.load(X + at, inside, other=0.0).to(tl.float32)
    residual = tl.load(RESIDUAL + at, inside, other=0.0).to(tl.float32)
    return (x + residual).to(X.dtype.element_ty).to(tl.float32)


@triton.jit
def forward_kernel(X, RESIDUAL, W, Y, SUM, RSTD, N, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = rounded_sum(X, RESIDUAL, row * N + cols, cols < N)
        squares += x * x
    rstd = tl.rsqrt(tl.sum(squares) / N + eps)
    tl.store(RSTD + row, rstd)
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = rounded_sum(X, RESIDUAL, row * N + cols, cols < N)
        w = tl.load(W + cols, cols < N, other=0.0).to(tl.float32)
        normed = (x * rstd).to(X.dtype.element_ty).to(tl.float32)
        tl.store(Y + row * N + cols, normed * w, cols < N)
        tl.store(SUM + row * N + cols, x, cols < N)


@triton.jit
def dx_kernel(DY, DSUM, X, W, RSTD, DX, N, BLOCK: tl.constexpr):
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
        dsum = tl.load(DSUM + row * N + cols, cols < N, other=0.0).to(tl.float32)
        tl.store(DX + row * N + cols, (dy * w - x * along) * rstd + dsum, cols < N)


@triton.jit
def dw_kernel(DY, X, RSTD, PARTIAL, M, N, BLOCK: tl.constexpr):
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    for row in range(tl.program_id(0), M, tl.num_programs(0)):
        at = tl.cast(row, tl.int64) * N + cols
        x = tl.load(X + at, cols < N, other=0.0).to(tl.float32)
        dy = tl.load(DY + at, cols < N, other=0.0).to(tl.float32)
        normed = (x * tl.load(RSTD + row)).to(X.dtype.element_ty)
        total += dy * normed.to(tl.float32)
    tl.store(PARTIAL + tl.program_id(0) * N + cols, total, cols < N)


class AddRMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, residual, weight, eps):
        x, residual, weight = x.contiguous(), residual.contiguous(), weight.contiguous()
        M, N = x.shape[:-1].numel(), x.shape[-1]
        y, total = x.new_empty(x.shape), x.new_empty(x.shape)
        rstd = x.new_empty(M, dtype=torch.float32)
        forward_kernel[(M,)](x, residual, weight, y, total, rstd, N, eps, BLOCK=1024)
        ctx.save_for_backward(total, weight, rstd)
        return y, total

    @staticmethod
    def backward(ctx, dy, dtotal):
        x, weight, rstd = ctx.saved_tensors
        M, N = len(rstd), len(weight)
        dy, dx = dy.contiguous(), x.new_empty(x.shape)
        partial = rstd.new_empty(min(M, 128), N)
        dx_kernel[(M,)](dy, dtotal.contiguous(), x, weight, rstd, dx, N, BLOCK=1024)
        dw_kernel[(len(partial), triton.cdiv(N, 1024))](dy, x, rstd, partial, M, N, BLOCK=1024)
        return dx, dx, partial.sum(0).to(weight.dtype), None


def add_rms_norm(x, residual, weight, eps=1e-6):
    return AddRMSNorm.apply(x, residual, weight, eps)
