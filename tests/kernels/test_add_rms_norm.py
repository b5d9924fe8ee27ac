"""`test_interpreter.py` runs this file again on the kernels."""

import pytest
import torch
from torch import bfloat16, float16, float32

from kvet_kernels import add_rms_norm, residual_ops, rms_norm
from tests.kernels.oracle import Exact, assert_rounds_to, exact, make_inputs
from tests.kernels.test_rms_norm import LAYOUTS, SHAPE, SPLIT, WHOLE, WIDE, gpu, on_each_device


def inputs_for(shape, dtype=float32, device="cpu", residual_dtype=None):
    x, weight, dy = make_inputs(shape, dtype, device)
    generator = torch.Generator(device).manual_seed(1)
    both = torch.randn(2, *shape, generator=generator, dtype=residual_dtype or dtype, device=device)
    return {"x": x, "residual": both[0], "weight": weight, "dy": dy, "dtotal": both[1]}


def assert_right(x, residual, weight, dy, dtotal):
    trained = [tensor.detach().requires_grad_() for tensor in (x, residual, weight)]
    y, total = add_rms_norm(*trained)
    gradients = torch.autograd.grad((y, total), trained, (dy, dtotal))

    # Triton's interpreter truncates to bfloat16, so the sum is judged first and then trusted.
    assert_rounds_to(total, Exact(x.double() + residual, torch.zeros_like(x), 1))
    exact_y, dx, dw = exact(total, weight, dy)
    dx = Exact(dx.value + dtotal, dx.magnitude + dtotal.abs(), dx.terms)
    assert (y.dtype, total.dtype) == (x.dtype, (x + residual).dtype)
    for actual, expected in zip((y, *gradients), (exact_y, dx, dx, dw), strict=True):
        assert_rounds_to(actual, expected)


@pytest.mark.parametrize(
    ("device", "shape", "dtype", "residual_dtype"),
    [
        *(("cpu", SHAPE, dtype, dtype) for dtype in (float32, float16, bfloat16)),
        *(("cpu", shape, float16, float16) for shape in [(33,), (5, 5120), (2, WIDE), (0, 8)]),
        ("cpu", (5, WHOLE + 12), float16, float16),
        ("cpu", SHAPE, bfloat16, float32),
        gpu(SHAPE, bfloat16, float32),
        *(gpu((1001, n), bfloat16, bfloat16) for n in (4099, 5120, WHOLE, WIDE)),
        # The most shared memory that a program takes.
        gpu((301, WHOLE), float32, float32),
    ],
    ids=str,
)
def test_sizes_and_dtypes(device, shape, dtype, residual_dtype):
    assert_right(**inputs_for(shape, dtype, device, residual_dtype))


@pytest.mark.parametrize("shape", [(3, 7, 130), (2, 2, SPLIT)], ids=["narrow", "wide"])
@pytest.mark.parametrize("argument", ["residual", "dtotal"])
@pytest.mark.parametrize("layout", ["transposed", "sliced_columns", "expanded_scalar"])
def test_layouts(shape, argument, layout):
    inputs = inputs_for(shape)
    inputs[argument] = LAYOUTS[layout](inputs[argument])
    assert_right(**inputs)


def test_a_strided_residual_in_two_passes():
    x, residual, weight, dy, _ = inputs_for((2, WIDE)).values()
    y, total = add_rms_norm(x, LAYOUTS["transposed"](residual), weight)
    assert torch.equal(total, x + residual)
    assert_rounds_to(y, exact(total, weight, dy)[0])


@on_each_device
def test_either_result_may_go_unused(device):
    x, residual, weight, dy, _ = inputs_for(SHAPE, float16, device).values()
    y, total = add_rms_norm(x.requires_grad_(), residual, weight)
    unfused = rms_norm(x + residual, weight)

    assert torch.equal(*torch.autograd.grad(total, x, dy, retain_graph=True), dy)
    assert torch.equal(*torch.autograd.grad(y, x, dy), *torch.autograd.grad(unfused, x, dy))


@pytest.mark.parametrize(
    ("residual", "words"),
    [
        (torch.ones(8), r"\(2, 8\) on cpu, but it is \(8,\) on cpu"),
        (torch.ones(2, 8, device="meta"), "on meta"),
        (torch.ones(2, 8).double(), "not torch.float64"),
    ],
)
def test_a_residual_that_does_not_fit_is_refused(residual, words):
    with pytest.raises((ValueError, TypeError), match=words):
        add_rms_norm(torch.ones(2, 8), residual, torch.ones(8))


def test_forward_mode_is_refused():
    x, residual, weight, dy, _ = inputs_for((2, 8)).values()
    with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
        torch.func.jvp(lambda residual: add_rms_norm(x, residual, weight), (residual,), (dy,))


@pytest.mark.slow
def test_opcheck():
    x, residual, weight, dy, dtotal = inputs_for((2, 3, 33), bfloat16, "cpu", float32).values()
    _, total, rstd = residual_ops.forward_op(x, residual, weight, 1e-6)
    trained = [tensor.requires_grad_() for tensor in (x, residual, weight.clone())]

    backward = torch.library.opcheck(residual_ops.backward_op, (dtotal, dy, total, weight, rstd, 1))
    forward = torch.library.opcheck(residual_ops.forward_op, (*trained, 1e-6))

    assert {*forward.values(), *backward.values()} == {"SUCCESS"}
