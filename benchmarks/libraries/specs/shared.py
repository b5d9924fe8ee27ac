"""Inputs and formulas that several libraries' ops have in common."""

from itertools import accumulate, pairwise

import torch
import torch.nn.functional as F

# References build whole score matrices, or loop over time. This is several of any kernel's tiles.
LONGEST = 300
IGNORED = -100


def activations(draw):
    """The shape of tokens' features, with or without a batch dimension. It may be empty."""
    batch = draw.choice("batch", [None, 2])
    shape = draw.size("tokens", min=0), draw.size("width")
    return shape if batch is None else (batch, *shape)


def heads(draw):
    """Query heads, and the key and value heads that they share."""
    kv_heads = draw.size("kv_heads", max=8)
    return kv_heads * draw.choice("group", [2, 1, 7]), kv_heads


def lengths(draw, name, count, longest, shortest=0):
    """Lengths of sequences, not all of them empty."""
    drawn = draw.integers(name, (count,), low=shortest, high=longest + 1).tolist()
    return drawn if any(drawn) else [1, *drawn[1:]]


def cumulative(draw, sizes):
    return torch.tensor([0, *accumulate(sizes)], dtype=torch.int32, device=draw.device)


def spans(cu_seqlens):
    return [slice(start, end) for start, end in pairwise(cu_seqlens.tolist())]


def targets(draw, tokens, classes):
    """Labels, about a quarter of them ignored. The last one counts, so that a mean is defined."""
    labels = draw.integers("target", (tokens,), high=classes)
    ignored = draw.integers("ignored", (tokens,), high=4) == 3
    ignored[-1] = False
    return labels.masked_fill(ignored, IGNORED)


def scales(draw, name, shape):
    """Positive float32 factors, as a quantiser makes them."""
    return draw.integers(name, shape, low=1, high=1000).float() / 4096


def angles(draw, positions, pairs):
    """A rotary embedding's, in float32."""
    frequencies = 10_000 ** -(torch.arange(pairs, device=draw.device).float() / pairs)
    return torch.arange(positions, device=draw.device)[:, None] * frequencies


def rms_normed(x, eps):
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt()


def rotated(x, cos, sin, interleaved=False):
    """Turns the first pairs of x's last dimension, one for each angle, and keeps the rest."""
    turned, kept = x[..., : 2 * cos.shape[-1]], x[..., 2 * cos.shape[-1] :]
    a, b = (turned[..., 0::2], turned[..., 1::2]) if interleaved else turned.chunk(2, -1)
    pair = a * cos - b * sin, b * cos + a * sin
    turned = torch.stack(pair, -1).flatten(-2) if interleaved else torch.cat(pair, -1)
    return torch.cat([turned, kept], -1)


def capped(logits, softcap):
    return softcap * torch.tanh(logits / softcap) if softcap else logits


def scores(q, k, scale=None):
    """[..., heads, queries, keys], from tensors of [..., tokens, heads, size]."""
    k = k.repeat_interleave(q.shape[-2] // k.shape[-2], -2)
    return torch.einsum("...qhd,...khd->...hqk", q, k) * (scale or q.shape[-1] ** -0.5)


def causal(logits, window=None):
    """Hides later keys, and those before the window. The last query is at the last key."""
    queries, keys = logits.shape[-2:]
    visible = torch.ones(queries, keys, dtype=torch.bool, device=logits.device).tril(keys - queries)
    if window:
        visible = visible.triu(keys - queries - window + 1)
    return logits.masked_fill(~visible, -torch.inf)


def attended(logits, v, sinks=None):
    """Each head's sink is one more logit, with no value."""
    if sinks is not None:
        logits = torch.cat([logits, sinks[:, None, None].expand(*logits.shape[:-1], 1)], -1)
    weights = logits.softmax(-1)[..., : v.shape[-3]].to(v.dtype)
    v = v.repeat_interleave(logits.shape[-3] // v.shape[-2], -2)
    return torch.einsum("...hqk,...khd->...qhd", weights, v)


def cross_entropy(logits, target, reduction, softcap, label_smoothing=0.0, weight=None):
    logits = capped(logits, softcap)
    return F.cross_entropy(
        logits, target, weight, reduction=reduction, label_smoothing=label_smoothing
    )
