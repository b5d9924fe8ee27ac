"""Matmul with autotuned tiles and K split over programs; C is reset between trial runs."""

import torch
import triton
import triton.language as tl

CONFIGS = [
    triton.Config({"TILE": 128, "STEP": 64}, num_warps=8, num_stages=2),
    triton.Config({"TILE": 64, "STEP": 32}, num_warps=4, num_stages=2),
]


@triton.autotune(CONFIGS, key=[], reset_to_zero=["C"])
@triton.jit
def kernel(A, B, C, M, N, K, a_m, a_k, b_k, b_n, TILE: tl.constexpr, STEP: tl.constexpr):
    tile, across = tl.program_id(0).to(tl.int64), tl.cdiv(N, TILE)
    rows = tile // across * TILE + tl.arange(0, TILE)[:, None]
    cols = tile % across * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros([TILE, TILE], tl.float32)
    for start in range(tl.program_id(1) * STEP, K, tl.num_programs(1) * STEP):
        ks = start + tl.arange(0, STEP).to(tl.int64)
        a = tl.load(A + rows * a_m + ks[None, :] * a_k, (rows < M) & (ks[None, :] < K), other=0.0)
        b = tl.load(B + ks[:, None] * b_k + cols * b_n, (ks[:, None] < K) & (cols < N), other=0.0)
        total = tl.dot(a, b, total)
    tl.atomic_add(C + rows * N + cols, total, (rows < M) & (cols < N), sem="relaxed")


def product(a, b):
    (M, K), N = a.shape, b.shape[1]
    c = a.new_zeros(M, N, dtype=torch.float32)

    def grid(meta):
        tiles = triton.cdiv(M, meta["TILE"]) * triton.cdiv(N, meta["TILE"])
        return tiles, min(triton.cdiv(K, 256), 32)

    kernel[grid](a, b, c, M, N, K, *a.stride(), *b.stride())
    return c.to(a.dtype)


class Matmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return product(a, b)

    @staticmethod
    def backward(ctx, dc):
        a, b = ctx.saved_tensors
        return product(dc, b.T), product(a.T, dc)


def matmul(a, b):
    return Matmul.apply(a, b)
