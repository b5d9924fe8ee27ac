"""`standard` has a case for each of these kinds of fault, which plain PyTorch stands in for."""

import pytest
import torch

from kvet.testing import assert_ok
from tests.here import failure, table

STANDARD = {"suite": "standard", "modes": ["eager"], "fail_fast": True, "device": "cpu"}
FORWARD = {"backward": False, "layouts": []}


def sequences(draw):
    batch, length = draw.size("batch", max=4), draw.size("length")
    return {"x": draw.tensor("x", (batch, length, 4))}


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_position_in_half_precision(dtype):
    def turned(x, half=False):
        at = torch.arange(x.shape[1])
        return (x * (at.to(x.dtype) if half else at).float().cos()[:, None]).to(x.dtype)

    report = failure(
        turned, inputs=sequences, reference=lambda x: turned(x), args={"half": True},
        dtypes=[dtype], intent=FORWARD, **STANDARD,
    )  # fmt: skip

    assert "wrong_output" in report


def windowed(draw):
    queries, keys = draw.size("queries"), draw.size("keys")
    batch = draw.size("batch", max=2)
    return {
        "q": draw.tensor("q", (batch, queries, 2)),
        "v": draw.tensor("v", (batch, keys, 2)),
        "window": draw.choice("window", [None, 300]),
    }


def window_sum(q, v, window, aligned=True, slack=0):
    queries, keys = q.shape[1], v.shape[1]
    behind = torch.arange(queries)[:, None] + (keys - queries) * aligned - torch.arange(keys)
    seen = (behind >= 0) & (behind < (window or 2**30) + slack)
    return q + seen.to(v.dtype) @ v


@pytest.mark.parametrize("mistake", [{"aligned": False}, {"slack": 1}])
def test_a_mask_that_is_misaligned_or_one_too_wide(mistake):
    def reference(q, v, window):
        return window_sum(q, v, window)

    report = failure(
        window_sum, inputs=windowed, reference=reference, args=mistake, dtypes=["fp32"],
        intent=FORWARD, **STANDARD,
    )  # fmt: skip

    assert "wrong_output" in report


def test_a_padding_index_that_is_used():
    slots = {"shape": "M", "dtype": "int64", "high": "S", "special": -1}

    def reference(rows, slots):
        return rows[slots] * (slots >= 0)[:, None]

    report = failure(
        lambda rows, slots: rows[slots], table(rows="S N", slots=slots), reference=reference,
        dtypes=["fp32"], intent=FORWARD, **STANDARD,
    )  # fmt: skip

    assert "wrong_output" in report


@pytest.mark.parametrize("floor", [0, 1e-10])
def test_a_block_whose_scale_is_zero(floor):
    def scaled(x, floor=1e-10):
        blocks = x.reshape(-1, 8, x.shape[1])
        return (blocks / blocks.abs().amax((1, 2), keepdim=True).clamp(min=floor)).view(x.shape)

    op = table(x="M N") | {"dims": {"M": {"multiple_of": 8, "min": 8}, "N": {"max": 64}}}
    job = {"reference": lambda x: scaled(x), "dtypes": ["fp32"], "intent": FORWARD, **STANDARD}

    if floor:
        assert_ok(scaled, op, **job)
    else:
        assert "when `x` is all zeros" in failure(scaled, op, args={"floor": 0}, **job)


def test_a_gradient_that_a_later_backward_overwrites():
    buffer = torch.empty(8)

    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 2 * x

        @staticmethod
        def backward(ctx, dy):
            return torch.mul(dy, 2, out=buffer[: len(dy)])

    report = failure(
        Double, table(x="N"), reference=lambda x: 2 * x, shapes=["8"], dtypes=["fp32"],
        modes=["eager"], device="cpu",
    )  # fmt: skip

    assert "a second call overwrites the gradient of `x` of the first" in report
