"""Each trial run of the autotuner adds to the gradient of b, and nothing resets it."""

from functools import partial

import matmul_parts as parts
import triton
import triton.language as tl
from matmul_parts import own_share, own_tile

CONFIGS = [triton.Config({}, num_warps=4), triton.Config({}, num_warps=8)]


@triton.autotune(CONFIGS, key=["N"])  # fault
@triton.jit
def kernel(A, B, C, M, N, K):
    rows, cols = own_tile(N)
    total = own_share(A, B, rows, cols, M, N, K)
    tl.atomic_add(C + rows * N + cols, total, (rows < M) & (cols < N))


matmul = parts.differentiable(db=partial(parts.split_product, kernel=kernel))
