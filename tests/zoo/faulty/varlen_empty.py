"""The right attention over packed sequences, but that queries with no keys get 0 / 0."""

import triton
import triton.language as tl

from tests.zoo.right.packed_sequences import attend, launch


@triton.jit
def kernel(Q, K, V, CU_Q, CU_K, OUT, heads, kv_heads, causal, scale, D: tl.constexpr):
    at, inside, mixed, total = attend(Q, K, V, CU_Q, CU_K, heads, kv_heads, causal, scale, D)
    tl.store(OUT + at, mixed / total, inside)  # fault


def varlen_attention(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, scale):
    return launch(kernel, q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, scale, causal=False)
