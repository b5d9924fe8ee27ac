"""RMSNorm that rounds to the input's dtype before the weight, as Llama does."""

import torch
import triton
import triton.language as tl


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
        normed = (x * rstd).to(X.dtype.element_ty).to(tl.float32)
        tl.store(Y + row * N + cols, normed * w, cols < N)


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


@triton.jit(do_not_specialize=["M", "N"])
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
        partial = rstd.new_empty(min(M, 128), N)
        dx_kernel[(M,)](dy, x, weight, rstd, dx, N, BLOCK=1024)
        dw_kernel[(len(partial), triton.cdiv(N, 1024))](dy, x, rstd, partial, M, N, BLOCK=1024)
        return dx, partial.sum(0).to(weight.dtype), None


def rms_norm(x, weight, eps=1e-6):
    return RMSNorm.apply(x, weight, eps)
