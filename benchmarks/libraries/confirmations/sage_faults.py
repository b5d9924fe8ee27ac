import torch
import torch.nn.functional as F


def _qkv(tokens):
    return torch.randn(3, tokens, 1, 64, dtype=torch.float16)


def _varlen(q, k, v, **options):
    from sageattention import sageattn_varlen

    ends = torch.tensor([0, len(q)], dtype=torch.int32)
    return sageattn_varlen(q, k, v, ends, ends, len(q), len(q), **options)


def _dense(q, k, v, **options):
    from sageattention import sageattn

    return sageattn(q[None], k[None], v[None], "NHD", **options)[0]


def _ragged_keys(attend, tokens):
    """The keys that pad the last block of 64 get a logit of 0, and so a share of the softmax."""
    q, k, v = _qkv(tokens)
    right = F.scaled_dot_product_attention(*(x.transpose(0, 1).float() for x in (q, k, v)))
    return attend(q, k, v, smooth_k=False), right.transpose(0, 1)


def _keys_afterwards(attend, smooth_k):
    """The mean is subtracted from the caller's own keys."""
    q, k, v = _qkv(64)
    before = k.clone()
    attend(q, k, v, smooth_k=smooth_k)
    return k, before


def attention_over_ragged_keys(provoked):
    return _ragged_keys(_dense, 10 if provoked else 64)


def attention_overwrites_keys(provoked):
    return _keys_afterwards(_dense, provoked)


def varlen_attention_over_ragged_keys(provoked):
    return _ragged_keys(_varlen, 10 if provoked else 64)


def varlen_attention_overwrites_keys(provoked):
    return _keys_afterwards(_varlen, provoked)


def _scales_before_a_nan(tokens):
    """A causal kernel reads two scales for each 128 queries, though one may cover all the keys."""
    return torch.tensor([0.01] * -(-tokens // 64) + [torch.nan])[:-1]


def _zeros_and_ones(tokens):
    """Quantised queries or keys, and values, whose mean is 1 under any weights."""
    return torch.zeros(tokens, 1, 64, dtype=torch.int8), torch.ones(tokens, 1, 64).half()


def attention_reads_past_its_scales(provoked):
    from sageattention.attn_qk_int8_per_block_causal import forward

    tokens = 64 if provoked else 128
    (q, v), scales = _zeros_and_ones(tokens), _scales_before_a_nan(tokens)[None, None]
    return forward(q[None], q[None], v[None], scales, scales, tensor_layout="NHD")[0], v


def varlen_attention_reads_past_its_scales(provoked):
    from sageattention.attn_qk_int8_per_block_causal_varlen import forward

    tokens = 64 if provoked else 128
    (q, v), scales = _zeros_and_ones(tokens), _scales_before_a_nan(tokens)[:, None]
    ends, q_blocks, k_blocks = torch.tensor([[0, tokens], [0, 1], [0, len(scales)]]).int()
    return forward(q, q, v, ends, ends, tokens, scales, scales, q_blocks, k_blocks), v
