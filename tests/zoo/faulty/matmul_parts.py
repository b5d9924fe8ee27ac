"""A right matmul in pieces. Each faulty candidate swaps one piece for its own."""

import torch
import triton
import triton.language as tl

TILE = tl.constexpr(128)
STEP = tl.constexpr(32)
SHARES = 2  # of a long sum, each for a program of its own


@triton.jit
def own_tile(N):
    """The rows, as a column, and the columns, as a row."""
    tile, across = tl.program_id(0).to(tl.int64), tl.cdiv(N, TILE)
    rows = tile // across * TILE + tl.arange(0, TILE)[:, None]
    return rows, tile % across * TILE + tl.arange(0, TILE)[None, :]


@triton.jit
def own_share(A, B, rows, cols, M, N, K):
    """Programs along the grid's second axis share the sum over K."""
    share = tl.cdiv(K, tl.num_programs(1))
    end = tl.minimum((tl.program_id(1) + 1) * share, K)
    total = tl.zeros([TILE, TILE], tl.float32)
    for start in range(tl.program_id(1) * share, end, STEP):
        ks = start + tl.arange(0, STEP).to(tl.int64)
        a = tl.load(A + rows * K + ks[None, :], (rows < M) & (ks[None, :] < end), other=0.0)
        b = tl.load(B + ks[:, None] * N + cols, (ks[:, None] < end) & (cols < N), other=0.0)
        total = tl.dot(a, b, total)
    return total


@triton.jit
def whole_kernel(A, B, C, M, N, K):
    rows, cols = own_tile(N)
    tl.store(C + rows * N + cols, own_share(A, B, rows, cols, M, N, K), (rows < M) & (cols < N))


@triton.jit
def split_kernel(A, B, C, M, N, K):
    rows, cols = own_tile(N)
    total = own_share(A, B, rows, cols, M, N, K)
    tl.atomic_add(C + rows * N + cols, total, (rows < M) & (cols < N))


def tiles(a, b):
    return triton.cdiv(a.shape[0], TILE.value) * triton.cdiv(b.shape[1], TILE.value)


def product(a, b, kernel=whole_kernel):
    c = a.new_empty(a.shape[0], b.shape[1])
    kernel[(tiles(a, b),)](a.contiguous(), b.contiguous(), c, *c.shape, a.shape[1])
    return c


def split_product(a, b, kernel=split_kernel, shares=SHARES):
    c = a.new_zeros(a.shape[0], b.shape[1], dtype=torch.float32)
    kernel[(tiles(a, b), shares)](a.contiguous(), b.contiguous(), c, *c.shape, a.shape[1])
    return c.to(a.dtype)


def differentiable(db):
    """`db` multiplies for the gradient of b, which sums over all the rows."""

    class Matmul(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a, b)
            return product(a, b)

        @staticmethod
        def backward(ctx, dc):
            a, b = ctx.saved_tensors
            return product(dc, b.T), db(a.T, dc)

    def matmul(a, b):
        return Matmul.apply(a, b)

    return matmul
