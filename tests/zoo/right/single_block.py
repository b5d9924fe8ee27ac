"""RMSNorm that holds a whole row in one block, however wide the row is."""

import torch
import triton
import triton.language as tl


@triton.jit
def forward_kernel(X, W, Y, N, eps, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * N + cols
    x = tl.load(X + at, cols < N, other=0.0).to(tl.float32)
    w = tl.load(W + cols, cols < N, other=0.0).to(tl.float32)
    tl.store(Y + at, x * tl.rsqrt(tl.sum(x * x) / N + eps) * w, cols < N)


@triton.jit
def backward_kernel(DY, X, W, DX, PARTIAL, M, N, eps, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    w = tl.load(W + cols, cols < N, other=0.0).to(tl.float32)
    dw = tl.zeros([BLOCK], tl.float32)
    for row in range(tl.program_id(0), M, tl.num_programs(0)):
        at = tl.cast(row, tl.int64) * N + cols
        x = tl.load(X + at, cols < N, other=0.0).to(tl.float32)
        dy = tl.load(DY + at, cols < N, other=0.0).to(tl.float32)
        rstd = tl.rsqrt(tl.sum(x * x) / N + eps)
        normed = x * rstd
        tl.store(DX + at, (dy * w - normed * (tl.sum(dy * w * normed) / N)) * rstd, cols < N)
        dw += dy * normed
    tl.store(PARTIAL + tl.program_id(0) * N + cols, dw, cols < N)


def settings(N):
    return {"BLOCK": triton.next_power_of_2(N), "num_warps": 8}


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps):
        x, weight = x.contiguous(), weight.contiguous()
        M, N = x.shape[:-1].numel(), x.shape[-1]
        y = x.new_empty(x.shape)
        forward_kernel[(M,)](x, weight, y, N, eps, **settings(N))
        ctx.save_for_backward(x, weight)
        ctx.eps = eps
        return y

    @staticmethod
    def backward(ctx, dy):
        x, weight = ctx.saved_tensors
        M, N = x.shape[:-1].numel(), x.shape[-1]
        programs = min(M, torch.cuda.get_device_properties(x.device).multi_processor_count)
        dx, partial = x.new_empty(x.shape), x.new_empty(programs, N, dtype=torch.float32)
        backward_kernel[(programs,)](
            dy.contiguous(), x, weight, dx, partial, M, N, ctx.eps, **settings(N)
        )
        return dx, partial.sum(0).to(weight.dtype), None


def rms_norm(x, weight, eps=1e-6):
    return RMSNorm.apply(x, weight, eps)
