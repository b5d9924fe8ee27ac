"""LayerNorm with an optional bias; the variance takes a pass of its own."""

import torch
import triton
import triton.language as tl

BLOCK = tl.constexpr(1024)


@triton.jit
def read(ROW, cols, N):
    return tl.load(ROW + cols, cols < N, other=0.0).to(tl.float32)


@triton.jit
def forward_kernel(X, W, B, Y, MEAN, RSTD, N, eps):
    row = tl.program_id(0).to(tl.int64)
    X += row * N
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, N, BLOCK):
        total += read(X, start + tl.arange(0, BLOCK), N)
    mean = tl.div_rn(tl.sum(total), tl.cast(N, tl.float32))
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        centred = tl.where(cols < N, read(X, cols, N) - mean, 0.0)
        squares += centred * centred
    rstd = tl.rsqrt(tl.sum(squares) / N + eps)
    tl.store(MEAN + row, mean)
    tl.store(RSTD + row, rstd)
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        y = (read(X, cols, N) - mean) * rstd * read(W, cols, N)
        if B is not None:
            y += read(B, cols, N)
        tl.store(Y + row * N + cols, y, cols < N)


@triton.jit
def dx_kernel(DY, X, W, MEAN, RSTD, DX, N):
    row = tl.program_id(0).to(tl.int64)
    mean, rstd = tl.load(MEAN + row), tl.load(RSTD + row)
    sums, dots = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        g = read(DY + row * N, cols, N) * read(W, cols, N)
        sums += g
        dots += g * (read(X + row * N, cols, N) - mean) * rstd
    shift, along = tl.sum(sums) / N, tl.sum(dots) / N
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        g = read(DY + row * N, cols, N) * read(W, cols, N)
        normed = (read(X + row * N, cols, N) - mean) * rstd
        tl.store(DX + row * N + cols, (g - shift - normed * along) * rstd, cols < N)


@triton.jit
def dw_db_kernel(DY, X, MEAN, RSTD, DW, DB, M, N):
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    dw, db = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for row in range(tl.program_id(0), M, tl.num_programs(0)):
        at = tl.cast(row, tl.int64) * N
        dy = read(DY + at, cols, N)
        dw += dy * (read(X + at, cols, N) - tl.load(MEAN + row)) * tl.load(RSTD + row)
        db += dy
    tl.store(DW + tl.program_id(0) * N + cols, dw, cols < N)
    tl.store(DB + tl.program_id(0) * N + cols, db, cols < N)


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias, eps):
        x, weight = x.contiguous(), weight.contiguous()
        bias = None if bias is None else bias.contiguous()
        M, N = x.shape[:-1].numel(), x.shape[-1]
        y, mean = x.new_empty(x.shape), x.new_empty(M, dtype=torch.float32)
        rstd = torch.empty_like(mean)
        forward_kernel[(M,)](x, weight, bias, y, mean, rstd, N, eps)
        ctx.save_for_backward(x, weight, bias, mean, rstd)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, weight, bias, mean, rstd = ctx.saved_tensors
        M, N = len(mean), len(weight)
        dy, dx, dw = dy.contiguous(), x.new_empty(x.shape), mean.new_empty(min(M, 256), N)
        db = torch.empty_like(dw)
        dx_kernel[(M,)](dy, x, weight, mean, rstd, dx, N)
        dw_db_kernel[(len(dw), triton.cdiv(N, BLOCK.value))](dy, x, mean, rstd, dw, db, M, N)
        dbias = None if bias is None else db.sum(0).to(bias.dtype)
        return dx, dw.sum(0).to(weight.dtype), dbias, None


def layernorm(x, weight, bias=None, eps=1e-5):
    return LayerNorm.apply(x, weight, bias, eps)
