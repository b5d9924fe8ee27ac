"""RMSNorm on tiles of rows, addressed through block pointers."""

import torch
import triton
import triton.language as tl

ROWS = tl.constexpr(4)
COLS = tl.constexpr(512)


@triton.jit
def tile(BASE, first, start, M, N):
    # A block pointer's offsets are int32, so the row goes into its base.
    return tl.make_block_ptr(
        BASE + first * N, (M - first, N), (N, 1), (0, start), (ROWS, COLS), (1, 0)
    )


@triton.jit
def read(block):
    return tl.load(block, boundary_check=(0, 1), padding_option="zero").to(tl.float32)


@triton.jit
def read_vector(BASE, length, start, SIZE: tl.constexpr):
    block = tl.make_block_ptr(BASE, (length,), (1,), (start,), (SIZE,), (0,))
    return tl.load(block, boundary_check=(0,), padding_option="zero").to(tl.float32)


@triton.jit(do_not_specialize=["M", "N"])
def forward_kernel(X, W, Y, RSTD, M, N, eps):
    first = tl.program_id(0).to(tl.int64) * ROWS
    block = tl.make_block_ptr(X + first * N, (M - first, N), (N, 1), (0, 0), (ROWS, COLS), (1, 0))
    squares = tl.zeros([ROWS], tl.float32)
    for _ in range(0, N, COLS):
        x = tl.load(block, boundary_check=(0, 1), padding_option="zero").to(tl.float32)
        squares += tl.sum(x * x, 1)
        block = tl.advance(block, (0, COLS))
    rstd = tl.rsqrt(squares / N + eps)
    scales = tl.make_block_ptr(RSTD + first, (M - first,), (1,), (0,), (ROWS,), (0,))
    tl.store(scales, rstd, boundary_check=(0,))
    for start in range(0, N, COLS):
        w = read_vector(W, N, start, COLS)
        y = read(tile(X, first, start, M, N)) * rstd[:, None] * w[None, :]
        tl.store(tile(Y, first, start, M, N), y.to(Y.dtype.element_ty), boundary_check=(0, 1))


@triton.jit(do_not_specialize=["M", "N"])
def dx_kernel(DY, X, W, RSTD, DX, M, N):
    first = tl.program_id(0).to(tl.int64) * ROWS
    rstd = read_vector(RSTD + first, M - first, 0, ROWS)
    dots = tl.zeros([ROWS], tl.float32)
    for start in range(0, N, COLS):
        g = read(tile(DY, first, start, M, N)) * read_vector(W, N, start, COLS)[None, :]
        dots += tl.sum(g * read(tile(X, first, start, M, N)), 1)
    along = dots * rstd * rstd / N
    for start in range(0, N, COLS):
        g = read(tile(DY, first, start, M, N)) * read_vector(W, N, start, COLS)[None, :]
        dx = (g - read(tile(X, first, start, M, N)) * along[:, None]) * rstd[:, None]
        tl.store(tile(DX, first, start, M, N), dx.to(DX.dtype.element_ty), boundary_check=(0, 1))


@triton.jit(do_not_specialize=["M", "N"])
def dw_kernel(DY, X, RSTD, PARTIAL, M, N):
    program, start = tl.program_id(0), tl.program_id(1) * COLS
    total = tl.zeros([ROWS, COLS], tl.float32)
    for row in range(program * ROWS, M, tl.num_programs(0) * ROWS):
        first = tl.cast(row, tl.int64)
        rstd = read_vector(RSTD + first, M - first, 0, ROWS)
        normed = read(tile(X, first, start, M, N)) * rstd[:, None]
        total += read(tile(DY, first, start, M, N)) * normed
    sums = tl.make_block_ptr(PARTIAL + program * N, (N,), (1,), (start,), (COLS,), (0,))
    tl.store(sums, tl.sum(total, 0), boundary_check=(0,))


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps):
        x, weight = x.contiguous(), weight.contiguous()
        M, N = x.shape[:-1].numel(), x.shape[-1]
        y, rstd = x.new_empty(x.shape), x.new_empty(M, dtype=torch.float32)
        forward_kernel[(triton.cdiv(M, ROWS.value),)](x, weight, y, rstd, M, N, eps)
        ctx.save_for_backward(x, weight, rstd)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, weight, rstd = ctx.saved_tensors
        M, N = len(rstd), len(weight)
        tiles = triton.cdiv(M, ROWS.value)
        dy, dx, partial = dy.contiguous(), x.new_empty(x.shape), rstd.new_empty(min(tiles, 128), N)
        dx_kernel[(tiles,)](dy, x, weight, rstd, dx, M, N)
        dw_kernel[(len(partial), triton.cdiv(N, COLS.value))](dy, x, rstd, partial, M, N)
        return dx, partial.sum(0).to(weight.dtype), None


def rms_norm(x, weight, eps=1e-6):
    return RMSNorm.apply(x, weight, eps)
