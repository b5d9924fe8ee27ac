"""Attention of one new token over a paged cache, as a custom op: it has no backward."""

import torch
import triton
import triton.language as tl

TILE = tl.constexpr(128)


@triton.jit
def kernel(
    Q, K, V, TABLE, LENGTHS, OUT, heads, kv_heads, table_width, block_size, scale, D: tl.constexpr
):
    sequence, head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    length, d = tl.load(LENGTHS + sequence), tl.arange(0, D)
    q = tl.load(Q + (sequence * heads + head) * D + d).to(tl.float32) * scale
    peak, total, mixed = float("-inf"), 0.0, tl.zeros([D], tl.float32)
    for start in range(0, length, TILE):
        lanes = start + tl.arange(0, TILE)
        # Lanes past the end read the last token again, and are dropped.
        tokens = tl.minimum(lanes, length - 1)
        blocks = tl.load(TABLE + sequence * table_width + tokens // block_size).to(tl.int64)
        slots = blocks * block_size + tokens % block_size
        at = (slots[:, None] * kv_heads + head // (heads // kv_heads)) * D + d[None, :]
        scores = tl.sum(tl.load(K + at).to(tl.float32) * q[None, :], 1)
        new_peak = tl.maximum(peak, tl.max(scores))
        weights = tl.where(lanes < length, tl.exp(scores - new_peak), 0.0)
        fade = tl.exp(peak - new_peak)
        total = total * fade + tl.sum(weights)
        mixed = mixed * fade + tl.sum(weights[:, None] * tl.load(V + at).to(tl.float32), 0)
        peak = new_peak
    tl.store(OUT + (sequence * heads + head) * D + d, mixed / total)


@torch.library.custom_op("forward_only::paged_attention", mutates_args=())
def paged_attention(
    query: torch.Tensor,
    key_cache: torch.Tensor,
    value_cache: torch.Tensor,
    block_tables: torch.Tensor,
    context_lens: torch.Tensor,
    scale: float,
) -> torch.Tensor:
    (batch, heads, D), (_, block_size, kv_heads, _) = query.shape, key_cache.shape
    tensors = [t.contiguous() for t in (query, key_cache, value_cache, block_tables, context_lens)]
    out, sizes = query.new_empty(query.shape), (heads, kv_heads, block_tables.shape[1], block_size)
    kernel[(batch, heads)](*tensors, out, *sizes, scale, D, num_warps=8, num_stages=1)
    return out


@paged_attention.register_fake
def _(query, key_cache, value_cache, block_tables, context_lens, scale):
    return query.new_empty(query.shape)
