"""Attention for one query at a time, with an online softmax. Forward only."""

import torch
import triton
import triton.language as tl


@triton.jit
def kernel(Q, K, V, OUT, queries, keys, group, scale, CAUSAL: tl.constexpr, D: tl.constexpr):
    row, d = tl.program_id(0).to(tl.int64), tl.arange(0, D)
    q = tl.load(Q + row * D + d).to(tl.float32) * scale
    first = row // queries // group * keys
    end = keys - queries + row % queries + 1 if CAUSAL else keys
    top, total, out = -float("inf"), 0.0, tl.zeros([D], tl.float32)
    for start in range(0, end, 128):
        n = start + tl.arange(0, 128)
        at, inside = (first + n[:, None]) * D + d, n[:, None] < end
        scores = tl.sum(tl.load(K + at, inside, other=0.0).to(tl.float32) * q, 1)
        scores = tl.where(n < end, scores, -float("inf"))
        higher = tl.maximum(top, tl.max(scores))
        p, fade = tl.exp(scores - higher), tl.exp(top - higher)
        out = out * fade + tl.sum(p[:, None] * tl.load(V + at, inside, other=0.0), 0)
        top, total = higher, total * fade + tl.sum(p)
    tl.store(OUT + row * D + d, out / tl.maximum(total, 1e-30))


def attention(q, k, v, causal=False):
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    out, (_, heads, queries, size) = torch.empty_like(q), q.shape
    sizes = (queries, k.shape[2], heads // k.shape[1])
    kernel[(q.shape[:3].numel(),)](q, k, v, out, *sizes, size**-0.5, causal, size)
    return out
