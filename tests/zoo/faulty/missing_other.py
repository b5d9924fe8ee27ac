"""Masked lanes past the end of K, whose values are undefined, feed the product."""

import matmul_parts as parts
import triton
import triton.language as tl
from matmul_parts import STEP, TILE, own_tile


@triton.jit(do_not_specialize=parts.SIZES)
def kernel(A, B, C, M, N, K):
    rows, cols = own_tile(N)
    total = tl.zeros([TILE, TILE], tl.float32)
    for start in range(0, K, STEP):
        ks = start + tl.arange(0, STEP).to(tl.int64)
        a = tl.load(A + rows * K + ks[None, :], (rows < M) & (ks[None, :] < K))  # fault
        b = tl.load(B + ks[:, None] * N + cols, (ks[:, None] < K) & (cols < N), other=0.0)
        total = tl.dot(a, b, total)
    tl.store(C + rows * N + cols, total, (rows < M) & (cols < N))


def matmul(a, b):
    return parts.product(a, b, kernel)
