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
