"""Ops that round in steps of their own, which the reference does not show."""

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
