"""RMSNorm whose rows take turns at partial sums of dw, under spin locks."""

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
def backward_kernel(DY, X, W, RSTD, DX, PARTIAL, LOCKS, USED, N, groups, BLOCK: tl.constexpr):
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

    group = row % groups
    while tl.atomic_cas(LOCKS + group, 0, 1) == 1:
        pass
    # The first holder finds the buffer unwritten, and must not read it.
    used = tl.load(USED + group, volatile=True) != 0
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(X + row * N + cols, cols < N, other=0.0).to(tl.float32)
        dy = tl.load(DY + row * N + cols, cols < N, other=0.0).to(tl.float32)
        sums = PARTIAL + group * N + cols
        before = tl.load(sums, (cols < N) & used, other=0.0, volatile=True)
        tl.store(sums, before + dy * x * rstd, cols < N)
    tl.debug_barrier()
    tl.atomic_xchg(USED + group, 1)
    tl.atomic_xchg(LOCKS + group, 0)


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
        groups = M if M < 2 else min(M // 2, 256)
        partial = rstd.new_empty(groups, N)
        locks, used = x.new_zeros(2, 256, dtype=torch.int32)
        backward_kernel[(M,)](dy, x, weight, rstd, dx, partial, locks, used, N, groups, BLOCK=1024)
        return dx, partial.sum(0).to(weight.dtype), None


def rms_norm(x, weight, eps=1e-6):
    return RMSNorm.apply(x, weight, eps)
