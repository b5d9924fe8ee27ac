"""RMSNorm as a pair of registered custom ops."""

import torch
import triton
import triton.language as tl


@triton.jit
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


@triton.jit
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


@triton.jit
def dw_kernel(DY, X, RSTD, PARTIAL, M, N, BLOCK: tl.constexpr):
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    for row in range(tl.program_id(0), M, tl.num_programs(0)):
        at = tl.cast(row, tl.int64) * N + cols
        x = tl.load(X + at, cols < N, other=0.0).to(tl.float32)
        dy = tl.load(DY + at, cols < N, other=0.0).to(tl.float32)
        total += dy * (x * tl.load(RSTD + row))
    tl.store(PARTIAL + tl.program_id(0) * N + cols, total, cols < N)


@torch.library.custom_op("custom_ops::forward", mutates_args=())
def forward(x: torch.Tensor, weight: torch.Tensor, eps: float) -> tuple[torch.Tensor, torch.Tensor]:
    y, rstd = x.new_empty(x.shape), x.new_empty(x.shape[:-1], dtype=torch.float32)
    x, weight = x.contiguous(), weight.contiguous()
    forward_kernel[(rstd.numel(),)](x, weight, y, rstd, len(weight), eps, BLOCK=1024)
    return y, rstd


@forward.register_fake
def _(x, weight, eps):
    return x.new_empty(x.shape), x.new_empty(x.shape[:-1], dtype=torch.float32)


@torch.library.custom_op("custom_ops::backward", mutates_args=())
def backward(
    dy: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, rstd: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    dy, x, weight = dy.contiguous(), x.contiguous(), weight.contiguous()
    M, N = rstd.numel(), len(weight)
    dx, partial = x.new_empty(x.shape), rstd.new_empty(min(M, 128), N)
    dx_kernel[(M,)](dy, x, weight, rstd, dx, N, BLOCK=1024)
    dw_kernel[(len(partial), triton.cdiv(N, 1024))](dy, x, rstd, partial, M, N, BLOCK=1024)
    return dx, partial.sum(0).to(weight.dtype)


@backward.register_fake
def _(dy, x, weight, rstd):
    return x.new_empty(x.shape), weight.new_empty(weight.shape)


def save(ctx, inputs, output):
    ctx.save_for_backward(*inputs[:2], output[1])
    ctx.mark_non_differentiable(output[1])


def gradients(ctx, dy, _):
    return *backward(dy, *ctx.saved_tensors), None


forward.register_autograd(gradients, setup_context=save)


def rms_norm(x, weight, eps=1e-6):
    return forward(x, weight, eps)[0]
