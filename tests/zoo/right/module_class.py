"""RMSNorm as an nn.Module; one small kernel for row statistics serves both passes."""

import torch
import triton
import triton.language as tl


@triton.jit
def mean_product_kernel(A, B, W, OUT, M, N, ROWS: tl.constexpr, COLS: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    total = tl.zeros([ROWS, COLS], tl.float32)
    for start in range(0, N, COLS):
        cols = start + tl.arange(0, COLS)
        at = rows[:, None] * N + cols[None, :]
        inside = (rows < M)[:, None] & (cols < N)[None, :]
        # The loads have no `other`: the `where` below drops their masked lanes.
        product = tl.load(A + at, inside).to(tl.float32) * tl.load(B + at, inside).to(tl.float32)
        if W is not None:
            product *= tl.load(W + cols, cols < N).to(tl.float32)[None, :]
        total += tl.where(inside, product, 0.0)
    tl.store(OUT + rows, tl.sum(total, 1) / N, rows < M)


def mean_product(a, b, weight=None):
    out = a.new_empty((*a.shape[:-1], 1), dtype=torch.float32)
    M, N = out.numel(), a.shape[-1]
    mean_product_kernel[(triton.cdiv(M, 4),)](a, b, weight, out, M, N, ROWS=4, COLS=512)
    return out


class Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps):
        rstd = torch.rsqrt(mean_product(x, x) + eps)
        ctx.save_for_backward(x, weight, rstd)
        return (x * rstd).mul_(weight).to(x.dtype)

    @staticmethod
    def backward(ctx, dy):
        x, weight, rstd = ctx.saved_tensors
        dy = dy.contiguous()
        dw = (x * rstd).mul_(dy).view(rstd.numel(), len(weight)).sum(0)
        along = mean_product(dy, x, weight) * rstd * rstd
        dx = (x * -along).addcmul_(dy, weight.float()).mul_(rstd)
        return dx.to(x.dtype), dw.to(weight.dtype), None


class RMSNorm(torch.nn.Module):
    def __init__(self, dim, eps=1e-6):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(dim))
        self.eps = eps

    def forward(self, x):
        return Normalize.apply(x.contiguous(), self.weight.contiguous(), self.eps)
