"""The programs that share a sum add to the gradient of b with neither atomics nor a lock."""

import matmul_parts as parts
import triton
import triton.language as tl
from matmul_parts import own_share, own_tile


@triton.jit
def kernel(A, B, C, M, N, K):
    rows, cols = own_tile(N)
    at, inside = C + rows * N + cols, (rows < M) & (cols < N)
    total = own_share(A, B, rows, cols, M, N, K)
    tl.store(at, tl.load(at, inside, other=0.0) + total, inside)  # fault


def split_product(a, b):
    return parts.split_product(a, b, kernel, shares=min(len(b), 64))


matmul = parts.differentiable(db=split_product)
