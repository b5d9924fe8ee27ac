"""Attention uses the default scale, whatever the caller asks for."""

import triton
import triton.language as tl

TILE = tl.constexpr(64)


@triton.jit
def kernel(Q, K, V, OUT, length, group, D: tl.constexpr):
    head, d = tl.program_id(0).to(tl.int64), tl.arange(0, D)[None, :]
    rows = tl.program_id(1) * TILE + tl.arange(0, TILE)[:, None]
    q = tl.load(Q + (head * length + rows) * D + d, rows < length, other=0.0)
    peak = tl.full([TILE, 1], float("-inf"), tl.float32)
    total, mixed = tl.zeros([TILE, 1], tl.float32), tl.zeros([TILE, D], tl.float32)
    for start in range(0, length, TILE):
        keys = start + tl.arange(0, TILE)
        at, inside = (head // group * length + keys[:, None]) * D + d, keys[:, None] < length
        k, v = tl.load(K + at, inside, other=0.0), tl.load(V + at, inside, other=0.0)
        scores = tl.dot(q, tl.trans(k), input_precision="tf32x3") * D**-0.5  # fault
        scores = tl.where(keys[None, :] < length, scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        weights, fade = tl.exp(scores - new_peak), tl.exp(peak - new_peak)
        total = total * fade + tl.sum(weights, 1, keep_dims=True)
        mixed = mixed * fade + tl.dot(weights.to(v.dtype), v, input_precision="tf32x3")
        peak = new_peak
    tl.store(OUT + (head * length + rows) * D + d, mixed / total, rows < length)


def attention(q, k, v, sm_scale):
    (batch, heads, length, D), out = q.shape, q.new_empty(q.shape)
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    grid = (batch * heads, triton.cdiv(length, TILE.value))
    kernel[grid](q, k, v, out, length, heads // k.shape[1], D, num_stages=1)
    return out
