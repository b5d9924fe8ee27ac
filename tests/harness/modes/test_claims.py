"""`batch_invariant` and `deterministic` fail only a kernel that claims them."""

import itertools

import pytest
import torch
import triton
import triton.language as tl

from kvet.testing import assert_ok
from kvet_kernels import references
from tests.here import failure, table

INVARIANT = {"intent": {"batch_invariant": True}, "modes": ["eager"], "dtypes": ["fp32"]}


@triton.jit
def row_sum(X, Y, N, BLOCK: tl.constexpr):
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, N, BLOCK):
        at = start + tl.arange(0, BLOCK)
        total += tl.load(X + tl.program_id(0) * N + at, at < N, other=0.0)
    tl.store(Y + tl.program_id(0), tl.sum(total))


def sums(x, many=10**9):
    y = x.new_empty(len(x))
    row_sum[(len(x),)](x, y, x.shape[1], 64 if len(x) < many else 16)
    return y


def nudged(y):
    return y * (1 + 2**-23)


def test_a_block_that_changes_with_the_batch_is_blamed_at_its_launch(device):
    job = {"reference": lambda x: x.sum(-1), "shapes": ["20x64"], "device": device}

    report = failure(sums, table(x="M N"), args={"many": 4}, **job, **INVARIANT)

    assert "error: not_batch_invariant" in report and "`BLOCK` is 64, not 16" in report
    assert "row_sum[(len(x),)]" in report
    assert_ok(sums, table(x="M N"), **job, **INVARIANT)
    assert_ok(sums, table(x="M N"), args={"many": 4}, modes=["eager"], dtypes=["fp32"], **job)


def test_the_claim_brings_a_batch_of_hundreds_of_rows():
    def double(x):
        return nudged(2 * x) if x.shape[:-1].numel() > 500 else 2 * x

    assert "not_batch_invariant" in failure(
        double, table(x="... N"), reference=lambda x: 2 * x, **INVARIANT
    )


def test_a_row_s_place_in_the_batch_may_not_matter():
    def double(x):
        return torch.cat([2 * x[:4], nudged(2 * x[4:])])

    assert "not_batch_invariant" in failure(
        double, table(x="M N"), reference=lambda x: 2 * x, shapes=["8x4"], **INVARIANT
    )


@pytest.mark.parametrize("op", ["paged_attention", "varlen_attention"])
@pytest.mark.parametrize("varies", [False, True])
def test_sequences_in_a_cache_or_packed_are_compared_too(op, varies):
    def paged(q, k_cache, v_cache, block_table, seq_lens):
        wide = (tensor.double() for tensor in (q, k_cache, v_cache))
        y = references.paged_attention(*wide, block_table, seq_lens).float()
        return nudged(y) if varies and len(seq_lens) > 4 else y

    def packed(q, k, v, cu_seqlens_q, cu_seqlens_k):
        wide = (tensor.double() for tensor in (q, k, v))
        y = references.varlen_attention(*wide, cu_seqlens_q, cu_seqlens_k).float()
        return nudged(y) if varies and len(cu_seqlens_q) > 4 else y

    candidate = paged if op == "paged_attention" else packed
    job = {"cases": [{"dims": {"batch": 6, "length": 20, "kv_heads": 1}}], **INVARIANT}
    if varies:
        assert "not_batch_invariant" in failure(candidate, op, **job)
    else:
        assert "batch_invariant" not in str(assert_ok(candidate, op, **job).checks[0].notes)


def test_an_op_that_mixes_its_rows_is_not_blamed():
    def centred(x):
        return x - x.mean(0)

    job = assert_ok(centred, table(x="M N"), reference=centred, shapes=["8x4"], **INVARIANT)

    assert "not checked: `batch_invariant`" in job.checks[0].notes[0]


def test_bits_that_change_from_call_to_call_fail_only_the_claim(device):
    calls = itertools.count()

    def restless(x):
        return nudged(2 * x) if next(calls) % 2 else 2 * x

    job = {
        "reference": lambda x: 2 * x, "shapes": ["8"], "dtypes": ["fp32"], "modes": ["eager"],
        "device": device,
    }  # fmt: skip
    claim = {"deterministic": True}

    assert "error: not_deterministic" in failure(restless, table(x="N"), intent=claim, **job)
    assert_ok(restless, table(x="N"), **job)
    assert_ok(lambda x: x + x, table(x="N"), intent=claim, **job)


@triton.jit
def atomic_column_sum(X, Y):
    at = tl.arange(0, 32)
    tl.atomic_add(Y + at, tl.load(X + tl.program_id(0) * 32 + at))


def test_atomic_sums_of_floats_are_not_deterministic(device):
    def column_sum(x):
        y = x.new_zeros(32)
        atomic_column_sum[(len(x),)](x, y)
        return y

    report = failure(
        column_sum, table(x="M 32"), reference=lambda x: x.sum(0), dtypes=["fp32"],
        shapes=["4096x32" if device == "cuda" else "6x32"], modes=["eager"],
        intent={"deterministic": True}, device=device,
    )  # fmt: skip

    assert "error: not_deterministic" in report and "tl.atomic_add(" in report


@triton.jit
def sum_in_turn(X, Y, TURN):
    at, polls = tl.arange(0, 32), 0
    while (tl.atomic_add(TURN, 0) != tl.program_id(0)) & (polls < 20):
        polls += 1
    tl.store(Y + at, tl.load(Y + at) + tl.load(X + tl.program_id(0) * 32 + at))
    tl.atomic_add(TURN, 1)


def test_programs_that_wait_for_their_turn_are_deterministic():
    def column_sum(x):
        sum_in_turn[(len(x),)](x, y := x.new_zeros(32), x.new_zeros(1, dtype=torch.int32))
        return y

    assert_ok(
        column_sum, table(x="M 32"), reference=lambda x: x.sum(0), dtypes=["fp32"],
        shapes=["6x32"], modes=["eager"], intent={"deterministic": True}, device="cpu",
    )  # fmt: skip


def test_a_random_op_is_deterministic_if_its_seed_decides():
    def dropout(x):
        return torch.nn.functional.dropout(x, 0.5)

    assert_ok(
        dropout, table(x="M N"), reference=lambda x: dropout(x), dtypes=["fp32"],
        shapes=["8x64"], modes=["eager"], intent={"deterministic": True},
    )  # fmt: skip
