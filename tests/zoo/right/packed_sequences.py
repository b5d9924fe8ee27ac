"""Attention over packed sequences, for inference, with flash-attention's signature."""

import triton
import triton.language as tl

TILE = tl.constexpr(64)


@triton.jit
def attend(Q, K, V, CU_Q, CU_K, heads, kv_heads, causal, scale, D: tl.constexpr):
    """A tile of queries: its offsets and mask, the weighted values, and the weights' sum."""
    sequence, head = tl.program_id(1), tl.program_id(2)
    first, q_end = tl.load(CU_Q + sequence) + tl.program_id(0) * TILE, tl.load(CU_Q + sequence + 1)
    k_start, k_end = tl.load(CU_K + sequence), tl.load(CU_K + sequence + 1)
    rows, d = first + tl.arange(0, TILE).to(tl.int64)[:, None], tl.arange(0, D)[None, :]
    own = (rows * heads + head) * D + d
    q = tl.load(Q + own, rows < q_end, other=0.0)
    ends = tl.where(causal != 0, tl.minimum(k_end - (q_end - 1 - rows), k_end), k_end)
    peak = tl.full([TILE, 1], float("-inf"), tl.float32)
    total, mixed = tl.zeros([TILE, 1], tl.float32), tl.zeros([TILE, D], tl.float32)
    for start in range(k_start, tl.where(first < q_end, k_end, k_start), TILE):
        keys = start + tl.arange(0, TILE).to(tl.int64)
        at = (keys[:, None] * kv_heads + head // (heads // kv_heads)) * D + d
        k = tl.load(K + at, keys[:, None] < k_end, other=0.0)
        v = tl.load(V + at, keys[:, None] < k_end, other=0.0)
        scores = tl.dot(q, tl.trans(k), input_precision="tf32x3") * scale
        scores = tl.where(keys[None, :] < ends, scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        shift = tl.where(new_peak == float("-inf"), 0.0, new_peak)  # a row may see no key
        weights, fade = tl.exp(scores - shift), tl.exp(peak - shift)
        total = total * fade + tl.sum(weights, 1, keep_dims=True)
        mixed = mixed * fade + tl.dot(weights.to(v.dtype), v, input_precision="tf32x3")
        peak = new_peak
    return own, rows < q_end, mixed, total


@triton.jit
def attention_kernel(Q, K, V, CU_Q, CU_K, OUT, heads, kv_heads, causal, scale, D: tl.constexpr):
    at, inside, mixed, total = attend(Q, K, V, CU_Q, CU_K, heads, kv_heads, causal, scale, D)
    tl.store(OUT + at, mixed / tl.where(total > 0, total, 1.0), inside)


def launch(kernel, q, k, v, cu_q, cu_k, longest, scale, causal):
    (_, heads, D), out = q.shape, q.new_empty(q.shape)
    tensors = [tensor.contiguous() for tensor in (q, k, v, cu_q, cu_k)]
    grid = (triton.cdiv(longest, TILE.value), len(cu_q) - 1, heads)
    kernel[grid](*tensors, out, heads, k.shape[1], int(causal), scale, D, num_stages=1)
    return out


def varlen_attention(
    q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, softmax_scale, causal=False
):
    bounds = cu_seqlens_q, cu_seqlens_k
    return launch(attention_kernel, q, k, v, *bounds, max_seqlen_q, softmax_scale, causal)
