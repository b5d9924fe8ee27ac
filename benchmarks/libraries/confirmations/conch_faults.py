import torch
from marks import needs_gpu, raises


def _laid_out(x, transposed):
    """The same values."""
    return x.mT.contiguous().mT if transposed else x.clone()


def _spaced(x, apart):
    """The same values, perhaps with a zero after each."""
    return torch.stack([x, torch.zeros_like(x)], -1)[..., 0] if apart else x.clone()


def _one_block():
    """Caches of one block, a table that names it, and the length of its one sequence."""
    table, lengths = torch.zeros(1, 1, dtype=torch.int32), torch.tensor([16], dtype=torch.int32)
    return *torch.randn(2, 1, 16, 2, 64), table, lengths


def _varlen(query, keys, values, table, lengths):
    from conch.ops.attention.varlen_attention import varlen_attention

    ends = torch.tensor([0, len(query)], dtype=torch.int32)
    return varlen_attention(query, keys, values, ends, len(query), lengths, 16, table, causal=True)


def paged_attention_with_transposed_query(provoked):
    from conch.ops.attention.paged_attention import paged_attention

    query, cache = torch.randn(1, 2, 64), _one_block()
    return paged_attention(_laid_out(query, provoked), *cache), paged_attention(query, *cache)


def paged_attention_with_sliced_query(provoked):
    from conch.ops.attention.paged_attention import paged_attention

    query, cache = torch.randn(1, 2, 64), _one_block()
    return paged_attention(_spaced(query, provoked), *cache), paged_attention(query, *cache)


def varlen_attention_with_transposed_query(provoked):
    query, cache = torch.randn(16, 2, 64), _one_block()
    return _varlen(_laid_out(query, provoked), *cache), _varlen(query, *cache)


def varlen_attention_with_sliced_query(provoked):
    query, cache = torch.randn(16, 2, 64), _one_block()
    return _varlen(_spaced(query, provoked), *cache), _varlen(query, *cache)


def varlen_attention_after_earlier_tokens(provoked):
    """The causal mask starts at the first key, so a later chunk of a prompt misses its context."""
    query, cache = torch.randn(16, 2, 64), _one_block()
    new = 2 if provoked else 1
    return _varlen(query[-new:], *cache), _varlen(query, *cache)[-new:]


def copy_blocks_with_transposed_mapping(provoked):
    from conch.ops.vllm.copy_blocks import copy_blocks

    keys, values = torch.randn(2, 4, 8)
    right = keys[[0, 0, 2, 2]]
    copy_blocks([keys], [values], _laid_out(torch.tensor([[0, 1], [2, 3]]), provoked))
    return keys, right


def copy_blocks_with_sliced_mapping(provoked):
    from conch.ops.vllm.copy_blocks import copy_blocks

    keys, values = torch.randn(2, 4, 8)
    right, mapping = keys[[0, 0, 2, 3]], torch.tensor([[0, 3, 1, 3]])[:, ::2]
    copy_blocks([keys], [values], mapping if provoked else mapping.contiguous())
    return keys, right


@needs_gpu
@raises(RuntimeError)
def copy_blocks_of_many_pairs(provoked):
    """Pairs lie along the grid's second axis, which ends at 65,535."""
    from conch.ops.vllm.copy_blocks import copy_blocks

    pairs = 65_536 if provoked else 65_535
    keys, values = torch.randn(2, 2 * pairs, 8)
    right = keys[::2].repeat_interleave(2, 0)
    copy_blocks([keys], [values], torch.arange(2 * pairs).view(pairs, 2))
    return keys, right


def rotary_with_transposed_query(provoked):
    from conch.ops.embedding.rotary_embedding import rotary_embedding

    query, key, table = torch.randn(3, 4, 64)
    return [
        rotary_embedding(torch.arange(4), _laid_out(query, transposed), key.clone(), 64, table)[0]
        for transposed in (provoked, False)
    ]


def rotary_with_sliced_query(provoked):
    from conch.ops.embedding.rotary_embedding import rotary_embedding

    query, key, table = torch.randn(3, 4, 64)
    return [
        rotary_embedding(torch.arange(4), _spaced(query, apart), key.clone(), 64, table)[0]
        for apart in (provoked, False)
    ]


def quantise_with_sliced_input(provoked):
    from conch.ops.quantization.fp8 import static_scaled_fp8_quant

    x, out = torch.randint(1, 8, (4, 8)).float(), torch.zeros(4, 8, dtype=torch.float8_e4m3fn)
    static_scaled_fp8_quant(out, _spaced(x, provoked), torch.ones(1))
    return out, x


def quantise_with_transposed_input(provoked):
    from conch.ops.quantization.fp8 import static_scaled_fp8_quant

    x, out = torch.randint(1, 8, (4, 8)).float(), torch.zeros(4, 8, dtype=torch.float8_e4m3fn)
    static_scaled_fp8_quant(out, _laid_out(x, provoked), torch.ones(1))
    return out, x


@needs_gpu  # it also loads through a null pointer, which only a compiler removes
def scaled_matmul_with_ragged_depth(provoked):
    """No load is masked along K, so what lies beyond the operands is summed too."""
    from conch.ops.quantization.gemm import scaled_gemm

    depth, one = 250 if provoked else 256, torch.ones(1, 1)
    a, b = torch.ones(2, 256, 256, dtype=torch.int8)
    got = scaled_gemm(a[:, :depth], b[:depth], one, one, torch.float32)
    return got, torch.full((256, 256), depth)
