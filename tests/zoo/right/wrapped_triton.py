"""RMSNorm through torch.library.triton_op, which lets a compiler see the kernels."""

import torch
import triton
import triton.language as tl
from torch.library import triton_op, wrap_triton

PROGRAMS = 64


@triton.jit(do_not_specialize=["N"])
def forward_kernel(X, W, Y, RSTD, N, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(X + row * N + cols, cols < N, other=0.0).to(tl.float32)
        squares += x * x
    rstd = tl.rsqrt(tl.sum(squares) / N + eps).to(tl.float32)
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


@triton.jit(do_not_specialize=["M", "N"])
def dw_kernel(DY, X, RSTD, PARTIAL, M, N, BLOCK: tl.constexpr):
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    for row in range(tl.program_id(0), M, tl.num_programs(0)):
        at = tl.cast(row, tl.int64) * N + cols
        x = tl.load(X + at, cols < N, other=0.0).to(tl.float32)
        dy = tl.load(DY + at, cols < N, other=0.0).to(tl.float32)
        total += dy * (x * tl.load(RSTD + row))
    tl.store(PARTIAL + tl.program_id(0) * N + cols, total, cols < N)


@triton_op("wrapped_triton::forward", mutates_args=())
def forward(x: torch.Tensor, weight: torch.Tensor, eps: float) -> tuple[torch.Tensor, torch.Tensor]:
    y, rstd = x.new_empty(x.shape), x.new_empty(x.shape[:-1], dtype=torch.float32)
    x, weight = x.contiguous(), weight.contiguous()
    wrap_triton(forward_kernel)[(rstd.numel(),)](x, weight, y, rstd, x.shape[-1], eps, BLOCK=1024)
    return y, rstd


@triton_op("wrapped_triton::backward", mutates_args=())
def backward(
    dy: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, rstd: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    dy, x, weight = dy.contiguous(), x.contiguous(), weight.contiguous()
    M, N = rstd.numel(), x.shape[-1]
    dx, partial = x.new_empty(x.shape), rstd.new_empty(PROGRAMS, N)
    wrap_triton(dx_kernel)[(M,)](dy, x, weight, rstd, dx, N, BLOCK=1024)
    wrap_triton(dw_kernel)[(PROGRAMS, (N + 1023) // 1024)](dy, x, rstd, partial, M, N, BLOCK=1024)
    return dx, partial.sum(0).to(weight.dtype)


def save(ctx, inputs, output):
    ctx.save_for_backward(*inputs[:2], output[1])
    ctx.mark_non_differentiable(output[1])


def gradients(ctx, dy, _):
    return *backward(dy, *ctx.saved_tensors), None


forward.register_autograd(gradients, setup_context=save)


def rms_norm(x, weight, eps=1e-6):
    return forward(x, weight, eps)[0]
