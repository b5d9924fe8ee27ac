"""In float16, only an overflow that a matrix product forces on PyTorch too is not the kernel's."""

import pytest
import torch

from kvet.testing import assert_ok
from kvet_workers.harness.numerics.overflow import REASON

OP = {"inputs": {"x": "M K", "w": "K N"}}
WIDE = {"dims": {"M": 4, "K": 2**15, "N": 8}, "dtype": "fp16", "inputs": {"x": {"values": "large"}}}


def widened(function):
    return lambda x, w: function(x.float(), w.float()).to(x.dtype)


def of_a_result(x, w):
    return (x @ w).softmax(-1)


def of_a_factor(x, w):
    return (x * x) @ (w / 2**14)


def of_no_product(x, w):
    return (x * x).mean(-1, keepdim=True) / 2**8 + x @ (w / 2**8)


def product(x, w):
    return x @ w


def judge(candidate, reference, case=WIDE):
    assert_ok(candidate, OP, reference=reference, cases=[case], modes=["eager"])


@pytest.mark.parametrize("function", [of_a_result, of_a_factor])
def test_a_case_past_float16_is_left_out(function):
    with pytest.raises(AssertionError, match=f"(?is)incomplete.*{REASON[:40]}"):
        judge(function, function)


@pytest.mark.parametrize("function", [of_a_result, of_a_factor])
def test_a_kernel_that_holds_it_passes(function):
    judge(widened(function), function)


@pytest.mark.parametrize(
    ("candidate", "reference"),
    [
        (of_no_product, of_no_product),
        (of_a_result, widened(of_a_result)),
        (lambda x, w: of_a_result(x, w).nan_to_num(5.0), of_a_result),
        (lambda x, w: product(x, w) * torch.nan, product),
    ],
    ids=["a square", "the reference is wider", "a finite error", "only the output overflows"],
)
def test_any_other_overflow_fails(candidate, reference):
    with pytest.raises(AssertionError, match="wrong_output"):
        judge(candidate, reference)
