"""A right RMSNorm in pieces. Each faulty candidate swaps one piece for its own."""

import torch
import triton
import triton.language as tl

BLOCK = tl.constexpr(1024)
PROGRAMS = 256


@triton.jit
def inverse_rms(X, N, eps):
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(X + cols, cols < N, other=0.0).to(tl.float32)
        squares += x * x
    return tl.rsqrt(tl.sum(squares) / N + eps)


@triton.jit
def scale_row(X, W, Y, rstd, N):
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(X + cols, cols < N, other=0.0).to(tl.float32)
        w = tl.load(W + cols, cols < N, other=0.0).to(tl.float32)
        tl.store(Y + cols, x * rstd * w, cols < N)


@triton.jit
def row_dot(DY, X, W, N):
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        dy = tl.load(DY + cols, cols < N, other=0.0).to(tl.float32)
        x = tl.load(X + cols, cols < N, other=0.0).to(tl.float32)
        w = tl.load(W + cols, cols < N, other=0.0).to(tl.float32)
        total += dy * w * x
    return tl.sum(total)


@triton.jit
def store_dx(DY, X, W, DX, rstd, along, N):
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        dy = tl.load(DY + cols, cols < N, other=0.0).to(tl.float32)
        x = tl.load(X + cols, cols < N, other=0.0).to(tl.float32)
        w = tl.load(W + cols, cols < N, other=0.0).to(tl.float32)
        tl.store(DX + cols, (dy * w - x * along) * rstd, cols < N)


@triton.jit
def dw_term(DY, X, RSTD, row, cols, N):
    at = tl.cast(row, tl.int64) * N + cols
    dy = tl.load(DY + at, cols < N, other=0.0).to(tl.float32)
    x = tl.load(X + at, cols < N, other=0.0).to(tl.float32)
    return dy * (x * tl.load(RSTD + row))


@triton.jit
def dw_share(DY, X, RSTD, cols, M, N, share):
    first = tl.program_id(0) * share
    total = tl.zeros([BLOCK], tl.float32)
    for row in range(first, tl.minimum(first + share, M)):
        total += dw_term(DY, X, RSTD, row, cols, N)
    return total


@triton.jit
def forward_kernel(X, W, Y, RSTD, N, eps):
    row = tl.program_id(0).to(tl.int64)
    rstd = inverse_rms(X + row * N, N, eps)
    tl.store(RSTD + row, rstd)
    scale_row(X + row * N, W, Y + row * N, rstd, N)


@triton.jit
def dx_kernel(DY, X, W, RSTD, DX, N):
    row = tl.program_id(0).to(tl.int64)
    at = row * N
    rstd = tl.load(RSTD + row)
    along = row_dot(DY + at, X + at, W, N) * rstd * rstd / N
    store_dx(DY + at, X + at, W, DX + at, rstd, along, N)


@triton.jit
def dw_kernel(DY, X, RSTD, PARTIAL, M, N, share):
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = dw_share(DY, X, RSTD, cols, M, N, share)
    tl.store(PARTIAL + tl.program_id(0).to(tl.int64) * N + cols, total, cols < N)


def sizes(x):
    return x.shape[:-1].numel(), x.shape[-1]


def outputs(x):
    """Fresh y and rstd."""
    return x.new_empty(x.shape), x.new_empty(x.shape[:-1], dtype=torch.float32)


def split(M):
    """The number of programs that sum dw, and the rows that each takes."""
    share = max(triton.cdiv(M, PROGRAMS), 1)
    return triton.cdiv(M, share), share


def blocks(N):
    return triton.cdiv(N, BLOCK.value)


def forward(x, weight, eps, kernel=forward_kernel):
    M, N = sizes(x)
    y, rstd = outputs(x)
    kernel[(M,)](x.contiguous(), weight.contiguous(), y, rstd, N, eps)
    return y, rstd


def input_gradient(dy, x, weight, rstd, kernel=dx_kernel):
    M, N = sizes(x)
    dx = x.new_empty(x.shape)
    kernel[(M,)](dy.contiguous(), x.contiguous(), weight.contiguous(), rstd, dx, N)
    return dx


def weight_gradient(dy, x, weight, rstd, split=split, kernel=dw_kernel):
    M, N = sizes(x)
    programs, share = split(M)
    partial = rstd.new_empty(programs, N)
    kernel[(programs, blocks(N))](dy.contiguous(), x.contiguous(), rstd, partial, M, N, share)
    return partial.sum(0).to(weight.dtype)


def differentiable(forward=forward, dx=input_gradient, dw=weight_gradient):
    """Join launchers in an autograd.Function."""

    class RMSNorm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight, eps):
            y, rstd = forward(x, weight, eps)
            ctx.save_for_backward(x, weight, rstd)
            return y

        @staticmethod
        def backward(ctx, dy):
            x, weight, rstd = ctx.saved_tensors
            dweight = dw(dy, x, weight, rstd)
            return dx(dy, x, weight, rstd), dweight, None

    def rms_norm(x, weight, eps=1e-6):
        return RMSNorm.apply(x, weight, eps)

    return rms_norm


def backward_op(namespace):
    @torch.library.custom_op(f"{namespace}::backward", mutates_args=())
    def backward(
        dy: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, rstd: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        return input_gradient(dy, x, weight, rstd), weight_gradient(dy, x, weight, rstd)

    @backward.register_fake
    def _(dy, x, weight, rstd):
        return x.new_empty(x.shape), weight.new_empty(weight.shape)

    return backward


def fake_forward(x, weight, eps):
    return outputs(x)


def registered(namespace, forward=forward, fake=fake_forward):
    """Join launchers in custom ops."""
    backward = backward_op(namespace)

    @torch.library.custom_op(f"{namespace}::forward", mutates_args=())
    def op(x: torch.Tensor, weight: torch.Tensor, eps: float) -> tuple[torch.Tensor, torch.Tensor]:
        return forward(x, weight, eps)

    def save(ctx, inputs, output):
        ctx.save_for_backward(*inputs[:2], output[1])
        ctx.mark_non_differentiable(output[1])

    def gradients(ctx, dy, _):
        return *backward(dy, *ctx.saved_tensors), None

    op.register_fake(fake)
    op.register_autograd(gradients, setup_context=save)

    def rms_norm(x, weight, eps=1e-6):
        return op(x, weight, eps)[0]

    return rms_norm
