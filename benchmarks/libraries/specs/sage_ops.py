"""SageAttention: attention whose queries and keys are rounded to 8 bits.

That rounding is part of the op, so the reference does it too, in the library's blocks.
"""

import shared
import torch

QUERY_BLOCK, KEY_BLOCK = 128, 64


def _rounded(x, block):
    """x is [..., tokens, heads, size]. Each head has a scale for each block of tokens."""
    parts = []
    for part in x.float().split(block, -3):
        scale = part.abs().amax((-3, -1), keepdim=True) / 127
        parts.append((part / scale.where(scale > 0, 1)).round() * scale)
    return torch.cat(parts, -3)


def _attend(q, k, v, is_causal):
    logits = shared.scores(_rounded(q, QUERY_BLOCK), _rounded(k, KEY_BLOCK))
    return shared.attended(shared.causal(logits) if is_causal else logits, v)


def _options(draw):
    return {
        "is_causal": draw.choice("is_causal", [True, False]),
        "smooth_k": draw.choice("smooth_k", [True, False]),
    }


def attention_inputs(draw):
    options, layout = _options(draw), draw.choice("tensor_layout", ["HND", "NHD"])
    batch, queries = draw.size("batch", max=8), draw.size("queries", max=shared.LONGEST)
    # A causal mask is documented for equal lengths only.
    keys = queries if options["is_causal"] else draw.size("keys", max=shared.LONGEST)
    heads, kv_heads = shared.heads(draw)
    size = draw.choice("head_size", [64, 128, 96])

    def tensor(name, heads, length):
        middle = (heads, length) if layout == "HND" else (length, heads)
        return draw.tensor(name, (batch, *middle, size))

    return {
        "q": tensor("q", heads, queries),
        "k": tensor("k", kv_heads, keys),
        "v": tensor("v", kv_heads, keys),
        "tensor_layout": layout,
        **options,
    }


def attention(q, k, v, tensor_layout, is_causal, smooth_k):
    if tensor_layout == "HND":
        swapped = (x.transpose(1, 2) for x in (q, k, v))
        return attention(*swapped, "NHD", is_causal, smooth_k).transpose(1, 2)
    return _attend(q, k - k.mean(1, keepdim=True) if smooth_k else k, v, is_causal)


def varlen_attention_inputs(draw):
    count, longest = draw.size("sequences", max=16), draw.size("length", max=shared.LONGEST)
    options = _options(draw)
    queries = keys = shared.lengths(draw, "queries", count, longest, shortest=1)
    if not options["is_causal"]:
        keys = shared.lengths(draw, "keys", count, longest, shortest=1)
    heads, kv_heads = shared.heads(draw)
    size = draw.choice("head_size", [64, 128])
    return {
        "q": draw.tensor("q", (sum(queries), heads, size)),
        "k": draw.tensor("k", (sum(keys), kv_heads, size)),
        "v": draw.tensor("v", (sum(keys), kv_heads, size)),
        "cu_seqlens_q": shared.cumulative(draw, queries),
        "cu_seqlens_k": shared.cumulative(draw, keys),
        "max_seqlen_q": max(queries),
        "max_seqlen_k": max(keys),
        **options,
    }


def varlen_attention(
    q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, is_causal, smooth_k
):
    k = k - k.mean(0, keepdim=True) if smooth_k else k
    spans = zip(shared.spans(cu_seqlens_q), shared.spans(cu_seqlens_k), strict=True)
    return torch.cat([_attend(q[asks], k[keys], v[keys], is_causal) for asks, keys in spans])
