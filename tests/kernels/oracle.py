"""RMSNorm in float64, and how far rounding can move a right answer from it."""

import math
import os
from typing import NamedTuple

import torch

from kvet_kernels import rms_norm

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


class Exact(NamedTuple):
    value: torch.Tensor
    # The sum of the terms' absolute values: where terms cancel, their errors do not.
    magnitude: torch.Tensor
    terms: int


def make_inputs(shape, dtype=torch.float32, device="cpu", weight_dtype=None):
    """x, weight and the incoming gradient."""
    generator = torch.Generator(device).manual_seed(0)
    x, weight, dy = (
        torch.randn(size, generator=generator, dtype=kind, device=device)
        for size, kind in [(shape, dtype), (shape[-1:], weight_dtype or dtype), (shape, dtype)]
    )
    return x, weight, dy


def differentiate(function, x, weight, dy, eps=1e-6):
    """y, dx and dw. Unlike `backward`, `grad` returns them in the layout that the op chose."""
    x, weight = x.detach().requires_grad_(), weight.detach().requires_grad_()
    y = function(x, weight, eps)
    return y.detach(), *torch.autograd.grad(y, (x, weight), dy)


def exact(x, weight, dy, eps=1e-6):
    """y, dx and dw, with the gradients from autograd rather than from the op's formulas."""
    x, weight, dy = (tensor.detach().double() for tensor in (x, weight, dy))
    y, dx, dw = differentiate(lambda x, w, eps: x * _rstd(x, eps) * w, x, weight, dy, eps)
    rstd = _rstd(x, eps)
    normed, weighted = (x * rstd).abs(), (dy * weight).abs()
    dx_magnitude = (weighted + normed * (weighted * normed).mean(-1, keepdim=True)) * rstd
    return (
        Exact(y, y.abs(), x.shape[-1]),
        Exact(dx, dx_magnitude, x.shape[-1]),
        Exact(dw, (dy.abs() * normed).sum_to_size(weight.shape), x.numel()),
    )


def assert_rounds_to(actual, expected):
    assert actual.shape == expected.value.shape
    limits = torch.finfo(actual.dtype)
    # One rounding to the output's dtype: half a step, or a whole one where Triton's interpreter
    # truncates. Near zero, a step is the smallest subnormal.
    truncated = INTERPRETED and actual.dtype == torch.bfloat16
    output = limits.eps * (1 if truncated else 0.5) * expected.value.abs().clamp(min=limits.tiny)
    # Float32 roundings on the longest path, which is dx's: rstd enters three times, a GPU's rsqrt
    # and division count as four each, and the sums are trees of depth log2(terms).
    roundings = 32 + 3 * math.log2(max(expected.terms, 1))
    allowed = output + roundings * 2**-24 * expected.magnitude
    error = (actual.detach().double() - expected.value).abs()
    within = error <= allowed
    assert within.all(), (
        f"{(~within).sum()} of {within.numel()} elements are wrong, "
        f"by up to {(error / allowed).max():.3g} times the allowance"
    )


def assert_right(x, weight, dy, eps=1e-6, function=rms_norm):
    results = differentiate(function, x, weight, dy, eps)
    assert [result.dtype for result in results] == [x.dtype, x.dtype, weight.dtype]
    for actual, expected in zip(results, exact(x, weight, dy, eps), strict=True):
        assert_rounds_to(actual, expected)


def _rstd(x, eps):
    return (x.square().mean(-1, keepdim=True) + eps).rsqrt()
