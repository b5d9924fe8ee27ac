"""The built-in ops' references against other formulas, outputs and gradients."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention.bias import causal_lower_right
from torch.utils._pytree import tree_leaves

from kvet_kernels import references

sdpa = partial(F.scaled_dot_product_attention, enable_gqa=True)


def normal(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, dtype=torch.float64, generator=generator) for shape in shapes]


def results(function, tensors):
    leaves = [tensor.clone().requires_grad_() for tensor in tensors]
    outputs = tree_leaves(function(*leaves))
    incoming = normal(*(output.shape for output in outputs))
    return outputs, torch.autograd.grad(outputs, leaves, incoming)


def assert_same(reference, other, *shapes, half_gives=torch.bfloat16):
    tensors = normal(*shapes)
    torch.testing.assert_close(results(reference, tensors), results(other, tensors))
    halves = tree_leaves(reference(*(tensor.bfloat16() for tensor in tensors)))
    assert {output.dtype for output in halves} == {half_gives}


def test_matmul():
    assert_same(references.matmul, lambda a, b: (a[..., None] * b).sum(1), (3, 5), (5, 4))


def test_add_rms_norm():
    def other(x, residual, weight):
        return F.rms_norm(x + residual, [8], weight, 0.1), x + residual

    assert_same(partial(references.add_rms_norm, eps=0.1), other, (2, 3, 8), (2, 3, 8), (8,))


@pytest.mark.parametrize("ignored", [-100, 0])
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_cross_entropy(ignored, reduction):
    target = torch.tensor([4, ignored, 1])

    def other(logits):
        first, last = logits[0].logsumexp(0) - logits[0, 4], logits[2].logsumexp(0) - logits[2, 1]
        each = torch.stack([first, torch.zeros_like(first), last])
        return {"none": each, "mean": (first + last) / 2, "sum": first + last}[reduction]

    def reference(logits):
        return references.cross_entropy(logits, target, ignored, reduction)

    assert_same(reference, other, (3, 5), half_gives=torch.float32)


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_multiplies_complex_numbers(interleaved):
    real, imaginary = ([0, 2, 4], [1, 3, 5]) if interleaved else ([0, 1, 2], [3, 4, 5])

    def other(x, cos, sin):
        turned = torch.complex(x[..., real], x[..., imaginary]) * torch.complex(cos, sin)[:, None]
        y = torch.empty_like(x)
        y[..., real], y[..., imaginary] = turned.real, turned.imag
        return y

    reference = partial(references.rotary, interleaved=interleaved)
    assert_same(reference, other, (2, 5, 4, 6), (5, 3), (5, 3))


@pytest.mark.parametrize(("causal", "scale"), [(False, None), (True, 0.3)])
def test_attention_in_both_layouts(causal, scale):
    def tokens_first(*tensors):
        swapped = [tensor.transpose(1, 2) for tensor in tensors]
        return references.attention(*swapped, causal, scale, "NHD").transpose(1, 2)

    for reference in (partial(references.attention, causal=causal, scale=scale), tokens_first):
        other = partial(sdpa, is_causal=causal, scale=scale)
        assert_same(reference, other, (3, 6, 5, 8), (3, 2, 5, 8), (3, 2, 5, 8))


def test_a_causal_mask_ends_at_the_last_key():
    other = partial(sdpa, attn_mask=causal_lower_right(2, 5))

    reference = partial(references.attention, causal=True)
    assert_same(reference, other, (1, 2, 2, 8), (1, 2, 5, 8), (1, 2, 5, 8))


@pytest.mark.parametrize("causal", [False, True])
def test_varlen_attention_is_attention_under_a_mask(causal):
    # Sequences with no keys, with no queries, with neither, and with too few keys for a mask.
    q_lengths, k_lengths = torch.tensor([[3, 2, 0, 0, 4, 2], [3, 0, 2, 0, 2, 5]])
    q_owner, k_owner = torch.repeat_interleave(q_lengths), torch.repeat_interleave(k_lengths)
    cu_q, cu_k = (F.pad(lengths.cumsum(0), (1, 0)).int() for lengths in (q_lengths, k_lengths))
    seen = q_owner[:, None] == k_owner
    if causal:
        q_left, k_left = cu_q[q_owner + 1] - torch.arange(11), cu_k[k_owner + 1] - torch.arange(12)
        seen &= q_left[:, None] <= k_left

    def other(*tensors):
        return sdpa(*(tensor.transpose(0, 1) for tensor in tensors), seen).transpose(0, 1)

    def reference(q, k, v):
        return references.varlen_attention(q, k, v, cu_q, cu_k, 4, 5, causal=causal)

    assert_same(reference, other, (11, 4, 8), (12, 2, 8), (12, 2, 8))


def test_paged_attention_is_attention_to_a_sequence_s_slots():
    table, lengths = torch.tensor([[3, 0], [1, 2], [2, 2]]).int(), torch.tensor([6, 1, 0]).int()
    seen = torch.zeros(3, 16, dtype=torch.bool)
    seen[0, [12, 13, 14, 15, 0, 1]] = seen[1, 4] = True

    def other(q, k_cache, v_cache):
        tensors = (q, k_cache.flatten(0, 1), v_cache.flatten(0, 1))
        heads_first = (tensor.transpose(0, 1) for tensor in tensors)
        return sdpa(*heads_first, seen, scale=0.3).transpose(0, 1)

    reference = partial(references.paged_attention, block_table=table, seq_lens=lengths, scale=0.3)
    assert_same(reference, other, (3, 4, 8), (4, 4, 2, 8), (4, 4, 2, 8))
