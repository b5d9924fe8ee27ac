"""Conch: Triton versions of vLLM's kernels for inference."""

import shared
import torch

FLOAT8 = torch.float8_e4m3fn


def _paged_cache(draw, lengths, kv_heads, size):
    """Each sequence has its own blocks, anywhere in the cache."""
    block = draw.choice("block_size", [16, 32])
    table = len(lengths), -(-max(lengths) // block)
    blocks = table[0] * table[1] + draw.size("free_blocks", min=0, max=8)
    shape = blocks, block, kv_heads, size
    return {
        "key_cache": draw.tensor("key_cache", shape),
        "value_cache": draw.tensor("value_cache", shape),
        "block_table": draw.integers(
            "block_table", table, high=blocks, unique=True, dtype=torch.int32
        ),
        "seq_lens": torch.tensor(lengths, dtype=torch.int32, device=draw.device),
        "softcap": draw.choice("softcap", [0.0, 30.0]),
    }


def _attend(queries, key_cache, value_cache, block_table, seq_lens, softcap, causal):
    outputs = []
    for query, blocks, length in zip(queries, block_table, seq_lens.tolist(), strict=True):
        k, v = (cache[blocks].flatten(0, 1)[:length] for cache in (key_cache, value_cache))
        logits = shared.capped(shared.scores(query, k), softcap)
        outputs.append(shared.attended(shared.causal(logits) if causal else logits, v))
    return torch.cat(outputs)


def paged_attention_inputs(draw):
    count, longest = draw.size("sequences", max=16), draw.size("length", max=4096)
    lengths = shared.lengths(draw, "lengths", count, longest, shortest=1)
    heads, kv_heads = shared.heads(draw)
    size = draw.choice("head_size", [64, 128, 96])
    query = draw.tensor("query", (count, heads, size))
    return {"query": query, **_paged_cache(draw, lengths, kv_heads, size)}


def paged_attention(query, key_cache, value_cache, block_table, seq_lens, softcap):
    return _attend(query.split(1), key_cache, value_cache, block_table, seq_lens, softcap, False)


def varlen_attention_inputs(draw):
    count, longest = draw.size("sequences", max=16), draw.size("length", max=shared.LONGEST)
    new = shared.lengths(draw, "new_tokens", count, longest, shortest=1)
    earlier = draw.integers("earlier_tokens", (count,), high=draw.size("context", max=4200))
    lengths = [a + b for a, b in zip(new, earlier.tolist(), strict=True)]
    heads, kv_heads = shared.heads(draw)
    size = draw.choice("head_size", [64, 128, 96])
    return {
        "query": draw.tensor("query", (sum(new), heads, size)),
        **_paged_cache(draw, lengths, kv_heads, size),
        "cu_seqlens_q": shared.cumulative(draw, new),
        "max_seqlen_q": max(new),
        "max_seqlen_k": max(lengths),
        "causal": draw.choice("causal", [True, False]),
    }


def varlen_attention(
    query,
    key_cache,
    value_cache,
    block_table,
    seq_lens,
    softcap,
    cu_seqlens_q,
    max_seqlen_q,
    max_seqlen_k,
    causal,
):
    queries = [query[span] for span in shared.spans(cu_seqlens_q)]
    return _attend(queries, key_cache, value_cache, block_table, seq_lens, softcap, causal)


def cache_write_inputs(draw):
    tokens, block = draw.size("tokens"), draw.choice("block_size", [16, 32])
    blocks = -(-tokens // block) + draw.size("free_blocks", min=0)
    head = draw.size("kv_heads", max=32), draw.choice("head_size", [64, 128, 96])
    slots = draw.integers("slots", (tokens,), high=blocks * block, unique=True)
    padding = draw.choice("padding_tokens", [0, 1])  # their slot is -1
    slots = torch.cat([slots[: tokens - padding], slots.new_full((padding,), -1)])
    return {
        "key": draw.tensor("key", (tokens, *head)),
        "value": draw.tensor("value", (tokens, *head)),
        "key_cache": draw.tensor("key_cache", (blocks, block, *head)),
        "value_cache": draw.tensor("value_cache", (blocks, block, *head)),
        "slot_mapping": slots,
    }


def cache_write(key, value, key_cache, value_cache, slot_mapping):
    real, block = slot_mapping >= 0, key_cache.shape[1]
    places = slot_mapping[real] // block, slot_mapping[real] % block
    key_cache[places], value_cache[places] = key[real], value[real]


def copy_blocks_inputs(draw):
    pairs, layers = draw.size("pairs"), range(draw.size("layers", max=4))
    shape = 2 * pairs + draw.size("other_blocks", min=0), draw.size("block_elements")
    return {
        "key_caches": [draw.tensor(f"keys_{layer}", shape) for layer in layers],
        "value_caches": [draw.tensor(f"values_{layer}", shape) for layer in layers],
        "block_mapping": draw.integers("block_mapping", (pairs, 2), high=shape[0], unique=True),
    }


def copy_blocks(key_caches, value_caches, block_mapping):
    sources, destinations = block_mapping.unbind(1)
    for cache in (*key_caches, *value_caches):
        cache[destinations] = cache[sources]


def rotary_inputs(draw):
    tokens, (heads, kv_heads) = draw.size("tokens"), shared.heads(draw)
    size, positions = draw.choice("head_size", [64, 128, 80]), draw.size("context", max=8192)
    angles = shared.angles(draw, positions, size // draw.choice("elements_for_each_angle", [2, 4]))
    return {
        "query": draw.tensor("query", (tokens, heads * size)),
        "key": draw.tensor("key", (tokens, kv_heads * size)),
        "positions": draw.integers("positions", (tokens,), high=positions),
        "head_size": size,
        "cos_sin_cache": torch.cat([angles.cos(), angles.sin()], -1).to(draw.dtype),
    }


def rotary(query, key, positions, head_size, cos_sin_cache):
    cos, sin = cos_sin_cache[positions, None].chunk(2, -1)
    for x in (query, key):
        x.copy_(shared.rotated(x.unflatten(1, (-1, head_size)), cos, sin).flatten(1))
    return query, key


def scaled_matmul_inputs(draw):
    m, n, k = draw.size("M"), draw.size("N"), draw.size("K")
    if draw.choice("operands", ["int8", "float8"]) == "int8":
        a = draw.integers("a_int8", (m, k), low=-128, high=128, dtype=torch.int8)
        b = draw.integers("b_int8", (k, n), low=-128, high=128, dtype=torch.int8)
    else:
        a, b = draw.tensor("a", (m, k), FLOAT8), draw.tensor("b", (k, n), FLOAT8)
    rows = m if draw.choice("scale_for_each_row", [True, False]) else 1
    columns = n if draw.choice("scale_for_each_column", [True, False]) else 1
    return {
        "a": a,
        "b": b,
        "scale_a": shared.scales(draw, "scale_a", (rows, 1)),
        "scale_b": shared.scales(draw, "scale_b", (columns, 1)),
        "output_dtype": draw.dtype,
    }


def scaled_matmul(a, b, scale_a, scale_b, output_dtype):
    return (a.float() @ b.float() * scale_a * scale_b.T).to(output_dtype)


def quantise_inputs(draw):
    shape = draw.size("tokens"), draw.size("width")
    return {
        "input_tensor": draw.tensor("input_tensor", shape),
        "output_tensor": torch.zeros(shape, dtype=FLOAT8, device=draw.device),
        "scale": shared.scales(draw, "scale", (1,)),
    }


def quantise(input_tensor, output_tensor, scale):
    greatest = torch.finfo(FLOAT8).max
    output_tensor.copy_((input_tensor / scale).clamp(-greatest, greatest).to(FLOAT8))
