"""Ops that round in steps of their own, which the reference does not show."""

import math

import pytest
import torch
import torch.nn.functional as F

from kvet_kernels import references
from kvet_workers.harness.numerics.oracle import Key
from tests.harness.numerics.calls import OUTPUT, called, judged, values


def resized(mode):
    return lambda x: F.interpolate(x, size=(3, 436), mode=mode)


@pytest.mark.parametrize(
    ("reference", "shape"),
    [
        (resized("bicubic"), (1, 2, 2, 129)),
        (lambda x: (4 * x).digamma(), (4, 64)),
        (lambda x: x.inverse(), (8, 8)),
        (lambda x: F.gelu(3 * x), (64, 256)),
        (lambda x: x.sgn() + x.digamma(), (4, 64)),
        (lambda x: x.cumsum(0).digamma(), ()),
    ],
    ids=["bicubic", "digamma", "inverse", "gelu", "zero gradient", "no dimension"],
)
def test_an_op_may_be_as_far_off_as_pytorch_s_float32_kernel(reference, shape):
    judge, results = called(reference, reference, {"x": shape}, torch.float32, 0)

    assert not judge.misses(results)
    assert judge.misses({OUTPUT: results[OUTPUT] * 1.001})


def test_resampling_may_round_its_positions_in_another_way():
    def by_hand(x):
        position = ((torch.arange(436) + 0.5) / 436 * 256 - 0.5).clamp(0, 255)
        left = position.long()
        return x[..., left].lerp(x[..., (left + 1).clamp(max=255)], position - left)

    x = values((1, 2, 3, 256), torch.float32)

    assert not judged(by_hand, resized("bilinear"), x)
    assert judged(
        lambda x: F.interpolate(x, (3, 436), None, "bilinear", True), resized("bilinear"), x
    )


def test_the_nearest_pixel_may_be_found_in_float32():
    x = values((1, 2, 3, 256), torch.float32)

    assert not judged(resized("nearest"), resized("nearest"), x)
    assert judged(resized("nearest-exact"), resized("nearest"), x)


def test_a_quotient_next_to_a_whole_number_may_fall_either_way():
    def whole(x):
        return torch.div(x * 50, 0.7, rounding_mode="trunc")

    x = values((16, 64), torch.bfloat16)

    assert not judged(lambda x: whole(x.bfloat16()), whole, x)
    assert judged(lambda x: x.div(0.5).floor(), lambda x: x.div(0.5, rounding_mode="trunc"), x)


def test_a_short_row_s_gradient_may_be_still_by_chance():
    def own(x, weight):
        return F.layer_norm(x, [2], weight)

    shapes, key = {"x": (4000, 2), "weight": (2,)}, Key("gradient", "x")
    judge, results = called(own, references.layer_norm, shapes, torch.float32, 0, 0.01, mean=2)

    assert not judge.misses(results)
    assert judge.misses({key: results[key] * 1.01})


def test_a_term_may_underflow_float16_before_it_is_multiplied():
    x, w = values((64, 64), torch.float16), values((64, 64), torch.float16).flip(0)
    scales = torch.logspace(0, -7, 64)[:, None]

    def reference(x, stored=lambda terms: terms):
        return (stored(x * scales)[..., None] * (4 * w)).sum(1)

    def kernel(x):
        return reference(x, lambda terms: terms.half().float()).half()

    def with_a_small_row_off(x):
        return kernel(x) * torch.where(torch.arange(64) == 27, 1.05, 1)[:, None]

    assert not judged(kernel, reference, x)
    assert [
        m.wrong.any(1).nonzero().item() for m in judged(with_a_small_row_off, reference, x)
    ] == [27]


def cut_towards_zero(terms):
    """Sums as a tensor core does: eight terms at a time, and never rounding away from zero."""
    total = 0.0
    for part in terms.double().view(-1, 8).sum(1).tolist():
        fraction, exponent = math.frexp(total + part)
        total = math.ldexp(math.trunc(fraction * 2**24), exponent - 24)
    return torch.tensor([[total]])


def test_a_product_of_millions_of_terms_may_lose_what_tensor_cores_cut():
    x = values((1, 2**23), torch.float32) + 0.1

    def reference(x):
        return x @ torch.ones_like(x).T

    assert cut_towards_zero(x) < 0.985 * x.double().sum()
    assert not judged(cut_towards_zero, reference, x)
    assert judged(lambda x: 0.75 * reference(x), reference, x)


@pytest.mark.parametrize("terms", [2**19, 2**20])
def test_the_most_that_an_h200_was_seen_to_cut_passes_on_each_side_of_the_threshold(terms):
    x = values((1, terms), torch.float32) + 3

    def reference(x):
        return x @ torch.ones_like(x).T

    assert not judged(lambda x: reference(x) * (1 - 3.9 * terms * 2**-29), reference, x)
