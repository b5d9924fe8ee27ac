"""A fused RMSNorm with one bug, which no test on 2-D inputs shows.

Find it with `kvet check norms.py:rms_norm`.
"""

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
def backward_kernel(DY, X, W, RSTD, DX, DW, stride_x, M, N, BLOCK: tl.constexpr):
    program = tl.program_id(0)
    for index in range(program, M, tl.num_programs(0)):
        row = tl.cast(index, tl.int64)
        rstd = tl.load(RSTD + row)
        dots = tl.zeros([BLOCK], tl.float32)
        for start in range(0, N, BLOCK):
            cols = start + tl.arange(0, BLOCK)
            x = tl.load(X + row * stride_x + cols, cols < N, other=0.0).to(tl.float32)
            dy = tl.load(DY + row * N + cols, cols < N, other=0.0).to(tl.float32)
            w = tl.load(W + cols, cols < N, other=0.0).to(tl.float32)
            dots += dy * w * x
        along = tl.sum(dots) * rstd * rstd / N
        for start in range(0, N, BLOCK):
            cols = start + tl.arange(0, BLOCK)
            x = tl.load(X + row * stride_x + cols, cols < N, other=0.0).to(tl.float32)
            dy = tl.load(DY + row * N + cols, cols < N, other=0.0).to(tl.float32)
            w = tl.load(W + cols, cols < N, other=0.0).to(tl.float32)
            tl.store(DX + row * N + cols, (dy * w - x * along) * rstd, cols < N)
            tl.atomic_add(DW + program * N + cols, dy * x * rstd, cols < N, sem="relaxed")


@torch.library.custom_op("norms::forward", mutates_args=())
def forward(x: torch.Tensor, weight: torch.Tensor, eps: float) -> tuple[torch.Tensor, torch.Tensor]:
    y, rstd = x.new_empty(x.shape), x.new_empty(x.shape[:-1], dtype=torch.float32)
    M, N = rstd.numel(), len(weight)
    x = x.contiguous().view(M, N)
    forward_kernel[(M,)](x, weight.contiguous(), y, rstd, N, eps, BLOCK=1024)
    return y, rstd


@forward.register_fake
def _(x, weight, eps):
    return x.new_empty(x.shape), x.new_empty(x.shape[:-1], dtype=torch.float32)


@torch.library.custom_op("norms::backward", mutates_args=())
def backward(
    dy: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, rstd: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    dy, x, w = dy.contiguous(), x.contiguous(), weight.contiguous()
    M, N = rstd.numel(), len(w)
    programs = min(M, 256)
    dx, dw = x.new_empty(x.shape), rstd.new_zeros(programs, N)
    backward_kernel[(programs,)](dy, x, w, rstd, dx, dw, x.stride(0), M, N, BLOCK=1024)  # fault
    return dx, dw.sum(0).to(w.dtype)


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
