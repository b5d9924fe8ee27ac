"""A tiled matrix product for any strides, with its backward and a reference."""

import torch
import triton
import triton.language as tl

TILE = 64


@triton.jit
def matmul_kernel(
    A, B, C, M, N, K, a_row, a_col, b_row, b_col, TILE: tl.constexpr, STEP: tl.constexpr
):
    # One grid axis, because the others end at 65,535.
    tile = tl.program_id(0).to(tl.int64)
    rows = (tile // tl.cdiv(N, TILE) * TILE + tl.arange(0, TILE))[:, None]
    cols = (tile % tl.cdiv(N, TILE) * TILE + tl.arange(0, TILE))[None, :]
    total = tl.zeros([TILE, TILE], tl.float32)
    for start in range(0, K, STEP):
        k = start + tl.arange(0, STEP).to(tl.int64)
        a = tl.load(A + rows * a_row + k[None, :] * a_col, (rows < M) & (k[None, :] < K), other=0.0)
        b = tl.load(B + k[:, None] * b_row + cols * b_col, (k[:, None] < K) & (cols < N), other=0.0)
        # The default for float32 is TF32, which keeps only 10 bits of each factor.
        total = tl.dot(a.to(tl.float32), b.to(tl.float32), total, input_precision="ieee")
    tl.store(C + rows * N + cols, total, (rows < M) & (cols < N))


def product(a, b, dtype):
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N, dtype=dtype)
    grid = (triton.cdiv(M, TILE) * triton.cdiv(N, TILE),)
    matmul_kernel[grid](a, b, c, M, N, K, *a.stride(), *b.stride(), TILE, STEP=16)
    return c


class Matmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return product(a, b, a.dtype)

    @staticmethod
    def backward(ctx, dc):
        a, b = ctx.saved_tensors
        return product(dc, b.T, a.dtype), product(a.T, dc, b.dtype)


def matmul(a, b):
    return Matmul.apply(a, b)


def reference(a, b):
    return a @ b.to(a.dtype)
