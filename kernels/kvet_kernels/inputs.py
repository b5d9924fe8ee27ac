"""The input functions of built-in ops.

A choice that has an argument's name stays at its first value if the candidate has no parameter for
it, so that value is what such a kernel most likely does.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from kvet import Draw

Arguments = dict[str, Any]

# Attention's references hold a score for each pair of tokens, which no budget of inputs counts.
_LONGEST = 2048
_MOST_SEQUENCES = 32


def matmul(draw: Draw) -> Arguments:
    rows, depth, columns = draw.size("M", min=0), draw.size("K"), draw.size("N")
    return {"a": draw.tensor("a", (rows, depth)), "b": draw.tensor("b", (depth, columns))}


def attention(draw: Draw) -> Arguments:
    batch = draw.size("batch", min=0, max=_MOST_SEQUENCES)
    heads, kv_heads, size = _heads(draw)
    length = draw.size("length", max=_LONGEST)
    layout = draw.choice("tensor_layout", ["HND", "NHD"])

    def shape(heads: int) -> tuple[int, ...]:
        return (batch, heads, length, size) if layout == "HND" else (batch, length, heads, size)

    return {
        "q": draw.tensor("q", shape(heads)),
        "k": draw.tensor("k", shape(kv_heads)),
        "v": draw.tensor("v", shape(kv_heads)),
        "causal": draw.choice("causal", [False, True]),
        "scale": _scale(draw, size),
        "tensor_layout": layout,
    }


def varlen_attention(draw: Draw) -> Arguments:
    batch = draw.size("batch", max=_MOST_SEQUENCES)
    heads, kv_heads, size = _heads(draw)
    longest = draw.size("length", max=_LONGEST)
    q_lengths = k_lengths = draw.integers("q_lengths", (batch,), high=longest + 1)
    if not draw.choice("same_lengths", [False, True]):
        k_lengths = draw.integers("k_lengths", (batch,), high=longest + 1)
    queries, keys = int(q_lengths.sum()), int(k_lengths.sum())
    return {
        "q": draw.tensor("q", (queries, heads, size)),
        "k": draw.tensor("k", (keys, kv_heads, size)),
        "v": draw.tensor("v", (keys, kv_heads, size)),
        "cu_seqlens_q": _cumulative(q_lengths),
        "cu_seqlens_k": _cumulative(k_lengths),
        "max_seqlen_q": int(q_lengths.max()),
        "max_seqlen_k": int(k_lengths.max()),
        "scale": _scale(draw, size),
        "causal": draw.choice("causal", [False, True]),
    }


def paged_attention(draw: Draw) -> Arguments:
    batch = draw.size("batch", min=0, max=_MOST_SEQUENCES)
    heads, kv_heads, size = _heads(draw)
    longest = draw.size("length", max=4 * _LONGEST)
    block_size = draw.choice("block_size", [16, 32])
    table = (batch, -(-longest // block_size))
    blocks = table[0] * table[1] + 3  # some are nobody's
    cache = (blocks, block_size, kv_heads, size)
    return {
        "q": draw.tensor("q", (batch, heads, size), grad=False),
        "k_cache": draw.tensor("k_cache", cache, grad=False),
        "v_cache": draw.tensor("v_cache", cache, grad=False),
        "block_table": draw.integers(
            "block_table", table, high=blocks, unique=True, dtype=torch.int32
        ),
        # The token that is being decoded is in the cache already.
        "seq_lens": draw.integers("seq_lens", (batch,), low=1, high=longest + 1, dtype=torch.int32),
        "scale": _scale(draw, size),
    }


def rotary(draw: Draw) -> Arguments:
    batch, length = draw.size("batch", min=0), draw.size("length")
    heads, size = draw.size("heads", max=64), draw.choice("head_size", [64, 128])
    return {
        "x": draw.tensor("x", (batch, length, heads, size)),
        # Real tables barely change along slow frequencies, which would hide a wrong index.
        "cos": draw.tensor("cos", (length, size // 2), grad=False),
        "sin": draw.tensor("sin", (length, size // 2), grad=False),
        "interleaved": draw.choice("interleaved", [False, True]),
    }


def cross_entropy(draw: Draw) -> Arguments:
    rows, classes = draw.size("rows", min=0), draw.size("classes", max=2**18)
    logits = draw.tensor("logits", (rows, classes))
    target = draw.integers("target", (rows,), high=classes)
    ignore_index = draw.choice("ignore_index", [-100, 0])
    if (ignored := draw.choice("ignored", ["some", "nothing", "all"])) != "nothing":
        target = target.clone()
        target[slice(1, None, 3) if ignored == "some" else slice(None)] = ignore_index
    return {
        "logits": logits,
        "target": target,
        "ignore_index": ignore_index,
        "reduction": draw.choice("reduction", ["none", "mean", "sum"]),
    }


def add_rms_norm(draw: Draw) -> Arguments:
    rows, width = draw.size("rows", min=0), draw.size("width")
    shape = (rows, width) if draw.choice("rank", [2, 3]) == 2 else (2, rows, width)
    return {
        "x": draw.tensor("x", shape),
        "residual": draw.tensor("residual", shape),
        "weight": draw.tensor("weight", (width,)),
        "eps": draw.choice("eps", [1e-6, 1e-3]),
    }


def _heads(draw: Draw) -> tuple[int, int, int]:
    """The number of query heads, that of key and value heads, and their size."""
    kv_heads = draw.size("kv_heads", max=8)
    return kv_heads * draw.choice("group", [1, 4]), kv_heads, draw.choice("head_size", [64, 128])


def _scale(draw: Draw, head_size: int) -> float:
    """Always a number, since many kernels take no None."""
    return float(draw.choice("scale", [None, 0.3]) or head_size**-0.5)


def _cumulative(lengths: Tensor) -> Tensor:
    return torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int()
