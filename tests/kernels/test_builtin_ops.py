"""Each built-in input function passes PyTorch's own op, and has a case that shows a usual slip."""

import pytest
import torch
import torch.nn.functional as F

from kvet.testing import assert_ok
from kvet_kernels import references
from kvet_schemas.builtin_ops import BUILTIN_OPS

CHEAP = {"dtypes": ["fp32"], "modes": ["eager"]}
# Pinned sizes leave a suite few cases, and little to shrink.
HEADS = {"batch": 2, "kv_heads": 2, "length": 20, "head_size": 64, "scale": 0.3}
SIZES = {
    "matmul": {"M": 2, "K": 17, "N": 3},
    "attention": HEADS | {"length": 3, "causal": True},
    "varlen_attention": HEADS | {"length": 3, "group": 1, "same_lengths": False, "causal": True},
    "paged_attention": HEADS | {"group": 4, "block_size": 16},
    "rotary": {"batch": 2, "length": 3, "heads": 2, "head_size": 64},
    "cross_entropy": {"rows": 4, "classes": 5},
    "add_rmsnorm": {"rows": 2, "width": 5},
}


def matmul(a, b):
    return F.linear(a, b.T)


def matmul_of_whole_tiles(a, b):
    depth = len(b) // 16 * 16
    return a[:, :depth] @ b[:depth]


def attention(query, key, value, is_causal, sm_scale):
    return F.scaled_dot_product_attention(
        query, key, value, is_causal=is_causal, scale=sm_scale, enable_gqa=True
    )


@torch.no_grad()
def attention_with_heads_dealt_in_turn(q, k, v, causal, scale):
    k, v = (tensor.repeat(1, q.shape[1] // k.shape[1], 1, 1) for tensor in (k, v))
    return references.attention(q, k, v, causal, scale)


def masked_attention(q, k, v, seen, scale):
    """On (tokens, heads, size)."""
    k, v = (tensor.repeat_interleave(q.shape[1] // k.shape[1], 1) for tensor in (k, v))
    scores = (torch.einsum("qhd,khd->hqk", q, k) * scale).masked_fill(~seen, -1e30)
    return torch.einsum("hqk,khd->qhd", scores.softmax(-1) * seen, v)


def places(bounds):
    """Each token's sequence, and how far it is from that sequence's end."""
    sequences = torch.repeat_interleave(bounds.diff().long())
    return sequences, bounds[sequences + 1] - torch.arange(len(sequences), device=bounds.device)


def varlen_attention(q, k, v, cu_q, cu_k, softmax_scale, causal):
    (q_in, q_left), (k_in, k_left) = places(cu_q), places(cu_k)
    seen = (q_in[:, None] == k_in) & ((k_left >= q_left[:, None]) | (not causal))
    return masked_attention(q, k, v, seen, softmax_scale)


@torch.no_grad()
def varlen_attention_across_sequences(q, k, v, cu_q, cu_k, scale, causal):
    return references.attention(q, k, v, causal, scale, "NHD")


def paged_attention(query, key_cache, value_cache, block_tables, context_lens, scale):
    k, v = (cache[block_tables].flatten(1, 2) for cache in (key_cache, value_cache))
    seen = torch.arange(k.shape[1], device=k.device) < context_lens[:, None]
    rows = [masked_attention(query[i, None], k[i], v[i], seen[i], scale) for i in range(len(query))]
    return torch.cat([query[:0], *rows])


def paged_attention_on_sorted_blocks(q, k_cache, v_cache, block_table, seq_lens, scale):
    return paged_attention(q, k_cache, v_cache, block_table.sort().values, seq_lens, scale)


def rotary(x, cos, sin):
    cos, sin = (table.repeat(1, 2)[:, None] for table in (cos, sin))
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def rotary_never_interleaved(x, cos, sin, interleaved):
    return rotary(x, cos, sin)


def cross_entropy(logits, labels, ignore_index, reduction):
    return F.nll_loss(logits.log_softmax(1), labels, ignore_index=ignore_index, reduction=reduction)


@torch.no_grad()
def cross_entropy_mean_of_all_rows(logits, target, ignore_index, reduction):
    loss = cross_entropy(logits, target, ignore_index, "none")
    return loss if reduction == "none" else getattr(loss, reduction)()


def add_rms_norm(x, residual, weight, eps):
    return F.rms_norm(x + residual, weight.shape, weight, eps), x + residual


def add_rms_norm_with_a_detached_sum(x, residual, weight, eps):
    normed, total = add_rms_norm(x, residual, weight, eps)
    return normed, total.detach() + 0 * total


CANDIDATES = {
    "matmul": (matmul, matmul_of_whole_tiles, "wrong_output"),
    "attention": (attention, attention_with_heads_dealt_in_turn, "fails with group=4; 1 passes"),
    "varlen_attention": (varlen_attention, varlen_attention_across_sequences, "wrong_output"),
    "paged_attention": (paged_attention, paged_attention_on_sorted_blocks, "wrong_output"),
    "rotary": (rotary, rotary_never_interleaved, "fails with interleaved=True; False passes"),
    "cross_entropy": (cross_entropy, cross_entropy_mean_of_all_rows, "fails with reduction=mean"),
    "add_rmsnorm": (add_rms_norm, add_rms_norm_with_a_detached_sum, "wrong_gradient"),
}


@pytest.mark.slow
@pytest.mark.parametrize("op", [name for name, op in BUILTIN_OPS.items() if op.function])
def test_a_right_candidate_passes_and_a_wrong_one_fails(op):
    right, wrong, words = CANDIDATES[op]

    job = assert_ok(right, op, sizes=SIZES[op], **CHEAP)

    assert {check.outcome for check in job.checks} == {"passed"}
    with pytest.raises(AssertionError, match=words):
        assert_ok(wrong, op, sizes=SIZES[op], fail_fast=True, **CHEAP)


def test_a_custom_op_takes_an_input_function():
    @torch.library.custom_op("test_builtin_ops::matmul", mutates_args=())
    def registered(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return matmul(a, b)

    job = assert_ok(registered, "matmul", shapes=["3x5"], **CHEAP)

    assert {check.outcome for check in job.checks} == {"passed"}
