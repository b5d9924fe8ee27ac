"""The op's numbers and errors. `test_interpreter.py` runs this file again on the kernels.

On a GPU each new dtype, width or layout is a compilation, so those cases are few and share SHAPE.
"""

import itertools
import math
from unittest import mock

import pytest
import torch
from torch import bfloat16, float16, float32

from kvet_kernels import RMSNorm, launchers, rms_norm
from kvet_kernels.ops import backward_op, forward_op
from tests.kernels.oracle import (
    INTERPRETED,
    Exact,
    assert_right,
    assert_rounds_to,
    differentiate,
    exact,
    make_inputs,
)

DTYPES = [float32, float16, bfloat16]
# Several programs, the last with a partial tile.
SHAPE = (3, 23, 256)
WHOLE = 16384  # the widest row that one program takes in backward
SPLIT = WHOLE + 16
WIDE = 32777  # in float32, forward passes over it twice

on_each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)


def gpu(*values):
    return pytest.param("cuda", *values, marks=pytest.mark.gpu)


def strided(tensor, strides, offset=0):
    """The same values in another layout, with NaN in the gaps to expose a stray read."""
    size = offset + 1 + sum((n - 1) * step for n, step in zip(tensor.shape, strides, strict=True))
    storage = tensor.new_full((size,), math.nan)
    return storage.as_strided(tensor.shape, strides, offset).copy_(tensor)


def innermost(tensor, axis):
    return tensor.movedim(axis, -1).contiguous().movedim(-1, axis)


LAYOUTS = {
    "transposed": lambda t: innermost(t, max(t.dim() - 2, 0)),
    "column_major": lambda t: innermost(t.reshape(-1, t.shape[-1]), 0).view(t.shape),
    "batch_second": lambda t: t.transpose(0, t.dim() // 2).contiguous().transpose(0, t.dim() // 2),
    "sliced_rows": lambda t: strided(t, [2 * step for step in t.stride()[:-1]] + [1]),
    "sliced_columns": lambda t: strided(t, [3 * step for step in t.stride()]),
    "expanded_rows": lambda t: t.reshape(-1, t.shape[-1])[0].expand(t.shape),
    "expanded_batch": lambda t: t[:1].expand(t.shape),
    "expanded_scalar": lambda t: t.flatten()[0].expand(t.shape),
    "odd_offset": lambda t: strided(t, t.stride(), offset=1),
}
WEIGHT_LAYOUTS = ["sliced_columns", "expanded_scalar", "odd_offset"]


def test_cpu_tensors_reach_the_kernels_only_in_the_interpreter():
    with (
        mock.patch.object(launchers, "forward", wraps=launchers.forward) as forward,
        mock.patch.object(launchers, "backward", wraps=launchers.backward) as backward,
    ):
        assert_right(*make_inputs(SHAPE))
    assert forward.called == backward.called == launchers.INTERPRETED == INTERPRETED


@on_each_device
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_dtypes(device, dtype):
    assert_right(*make_inputs(SHAPE, dtype, device))


@pytest.mark.parametrize(
    ("dtype", "weight_dtype"), list(itertools.permutations(DTYPES, 2)), ids=str
)
def test_weight_of_another_dtype(dtype, weight_dtype):
    assert_right(*make_inputs(SHAPE, dtype, weight_dtype=weight_dtype))


@on_each_device
@pytest.mark.parametrize("dtype", [float32, bfloat16], ids=str)
def test_autocast_keeps_the_dtype_and_precision_of_x(device, dtype):
    with torch.autocast(device, bfloat16):
        assert_right(*make_inputs(SHAPE, dtype, device, weight_dtype=float32))


@on_each_device
@pytest.mark.parametrize("frozen", ["x", "weight"])
def test_frozen_input(device, frozen):
    x, weight, dy = make_inputs(SHAPE, bfloat16, device)
    _, dx, dw = exact(x, weight, dy)
    trained, expected = (weight, dw) if frozen == "x" else (x, dx)
    trained.requires_grad_()
    rms_norm(x, weight).backward(dy)
    assert_rounds_to(trained.grad, expected)


@pytest.mark.parametrize("shape", [(33,), (1, 33), (5, 33), (2, 3, 33), (2, 1, 3, 2, 33)], ids=str)
def test_ranks(shape):
    assert_right(*make_inputs(shape))


@pytest.mark.parametrize(
    ("device", "shape", "dtype"),
    [
        *(("cpu", (3, n), float32) for n in (1, 2, 3, 127, 128, 4099, WHOLE, WIDE)),
        ("cpu", (1, 100_003), float32),
        # Each program takes several tiles.
        ("cpu", (20_001, 1), float32),
        ("cpu", (1001, 40), float16),
        # Dense rows that begin at each of 8, 4 and 2 offsets from a vector, in several tiles.
        *(("cpu", (35, n), float16) for n in (1001, 1002, 1004)),
        *(gpu((10_001, n), bfloat16) for n in (73, 1001, 1004)),
        # Programs share each row, and take more rows than they hold.
        ("cpu", (4, SPLIT), bfloat16),
        ("cpu", (7, WHOLE + 12), float16),
        *(gpu((1001, n), bfloat16) for n in (20480, 32767, 32768)),
        # More programs share a row than one of them has threads.
        gpu((2, 2**21 + 16), bfloat16),
        # A row in pieces, the last of them half full or nearly empty.
        *(("cpu", (5, n), float16) for n in (5120, 4112, 10240)),
        *(gpu((1001, n), bfloat16) for n in (5120, 4112, 10240)),
        gpu((1, 1), float32),
        gpu((1001, 4099), float16),
        # The most registers and shared memory that a program takes.
        gpu((301, WHOLE), float32),
        gpu((23, 100_003), bfloat16),
    ],
    ids=str,
)
def test_sizes(device, shape, dtype):
    assert_right(*make_inputs(shape, dtype, device))


@pytest.mark.parametrize("shape", [(3, 7, 130), (2, 2, SPLIT)], ids=["narrow", "wide"])
@pytest.mark.parametrize(
    ("argument", "layout"),
    [*itertools.product(["x", "dy"], LAYOUTS), *itertools.product(["weight"], WEIGHT_LAYOUTS)],
)
def test_layout_of_one_input(shape, argument, layout):
    inputs = dict(zip(["x", "weight", "dy"], make_inputs(shape), strict=True))
    inputs[argument] = LAYOUTS[layout](inputs[argument])
    assert_right(**inputs)


@pytest.mark.parametrize("layout", ["transposed", "sliced_columns", "odd_offset"])
@pytest.mark.parametrize(("dtype", "width"), [(float32, WIDE), (bfloat16, 2 * WIDE)], ids=str)
def test_layouts_in_two_passes(layout, dtype, width):
    x, weight, dy = make_inputs((2, width), dtype)
    y = rms_norm(LAYOUTS[layout](x), LAYOUTS[layout](weight))
    assert_rounds_to(y, exact(x, weight, dy)[0])


@on_each_device
@pytest.mark.parametrize(
    "layouts",
    [
        ("column_major", "sliced_columns", "expanded_scalar"),
        ("odd_offset", "odd_offset", "sliced_columns"),
        ("sliced_rows", "expanded_scalar", "transposed"),
    ],
    ids="-".join,
)
def test_layouts_of_all_inputs(device, layouts):
    inputs = make_inputs(SHAPE, bfloat16, device)
    assert_right(*(LAYOUTS[name](tensor) for name, tensor in zip(layouts, inputs, strict=True)))


def test_backward_op_takes_a_strided_rstd():
    x, weight, dy = make_inputs(SHAPE)
    rstd = LAYOUTS["sliced_columns"](forward_op(x, weight, 1e-6)[1])
    assert_rounds_to(backward_op(dy, x, weight, rstd, True)[0], exact(x, weight, dy)[1])


@on_each_device
@pytest.mark.parametrize("shape", [(0, 8), (2, 0, 8), (0,), (3, 0), (0, 0)], ids=str)
def test_empty(device, shape):
    x, weight, dy = make_inputs(shape, bfloat16, device)
    y, dx, dw = differentiate(rms_norm, x, weight, dy)
    assert y.shape == dx.shape == shape
    assert torch.equal(dw, torch.zeros_like(weight))


@on_each_device
@pytest.mark.parametrize("scale", [0, 1e-4, 1e3])
def test_float16_squares_neither_overflow_nor_vanish(device, scale):
    x, weight, dy = make_inputs(SHAPE, float16, device)
    assert_right(x * scale, weight, dy)


def test_weight_gradient_sums_in_float32():
    # A bfloat16 running sum of equal terms drifts one way, where random terms' errors cancel.
    x, weight, dy = make_inputs((1, 2048), bfloat16, weight_dtype=float32)
    assert_right(x.expand(64, -1), weight, dy.expand(64, -1))


@pytest.mark.parametrize("eps", [0, 0.5])
@pytest.mark.parametrize("shape", [SHAPE, (1, WIDE)], ids=str)
# The interpreter's NumPy warns about the masked rows of the last tile.
@pytest.mark.filterwarnings("ignore:(divide by zero|invalid value):RuntimeWarning")
def test_eps(shape, eps):
    assert_right(*make_inputs(shape), eps)


@pytest.mark.parametrize(
    ("device", "shape", "dtype"),
    [
        ("cpu", (301, 65), float32),
        gpu((1001, 4099), float16),
        gpu((301, WHOLE), float32),
        gpu((1001, WIDE), bfloat16),
    ],
    ids=str,
)
def test_same_bits_on_every_run(device, shape, dtype):
    inputs = make_inputs(shape, dtype, device)
    first = differentiate(rms_norm, *inputs)
    for _ in range(3):
        assert all(map(torch.equal, first, differentiate(rms_norm, *inputs)))


@on_each_device
@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")
def test_a_nan_in_a_shared_row_changes_no_other_row(device):
    # It looks like a sum that has not arrived, so the rows after it are left to the second kernel.
    x, weight, dy = make_inputs((3 if device == "cpu" else 301, SPLIT), bfloat16, device)
    clean = differentiate(rms_norm, x, weight, dy)[1]
    dy[0, 0] = math.nan
    dx = differentiate(rms_norm, x, weight, dy)[1]
    assert dx[0].isnan().all()
    assert torch.equal(dx[1:], clean[1:])


@on_each_device
def test_inputs_are_left_alone(device):
    inputs = make_inputs(SHAPE, float32, device)
    differentiate(rms_norm, *inputs)
    assert all(map(torch.equal, inputs, make_inputs(SHAPE, float32, device)))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("width", "transposed"),
    [(100_003, False), (128, False), (4096, True)],
    ids=["wide", "narrow", "transposed"],
)
def test_more_than_2_to_the_31_elements(width, transposed):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 30 * 2**30:
        pytest.skip("needs 30 GiB of free GPU memory")
    # Far enough past 2^31 that a transposed column starts there, and that dw shows lost rows.
    rows = (2**31 + 2**25) // width
    x, weight, dy = make_inputs((rows, width), bfloat16, "cuda", weight_dtype=float32)
    if transposed:
        x, dy = x.view(width, rows).T, dy.view(width, rows).T
    y, dx, dw = differentiate(rms_norm, x, weight, dy)

    # Whole, the float64 reference would not fit the card.
    step = 2**26 // width
    dw_value = dw_magnitude = 0
    for start in range(0, rows, step):
        part = slice(start, start + step)
        exact_y, exact_dx, exact_dw = exact(x[part], weight, dy[part])
        assert_rounds_to(y[part], exact_y)
        assert_rounds_to(dx[part], exact_dx)
        dw_value += exact_dw.value
        dw_magnitude += exact_dw.magnitude
    assert_rounds_to(dw, Exact(dw_value, dw_magnitude, x.numel()))


@pytest.mark.parametrize(
    ("shape", "weight_shape"),
    [((2, 8), (7,)), ((2, 8), (1,)), ((2, 8), (1, 8)), ((2, 8), ()), ((), (1,)), ((0, 8), (7,))],
    ids=str,
)
def test_wrong_weight_shape(shape, weight_shape):
    with pytest.raises(ValueError, match="shape of x's last dimension") as error:
        rms_norm(torch.ones(shape), torch.ones(weight_shape))
    assert f"x is {shape} and weight is {weight_shape}" in str(error.value)


@pytest.mark.parametrize("device", ["meta", gpu()])
def test_wrong_device(device):
    x, weight, _ = make_inputs((2, 8))
    with pytest.raises(ValueError, match=f"x is on cpu and weight on {device}"):
        rms_norm(x, weight.to(device))
    with pytest.raises(ValueError, match=f"x is on {device}.* and weight on cpu"):
        rms_norm(x.to(device), weight)


@pytest.mark.parametrize("dtype", [torch.float64, torch.int32], ids=str)
def test_wrong_dtype(dtype):
    x, weight, _ = make_inputs((2, 8))
    for inputs in [(x.to(dtype), weight), (x, weight.to(dtype))]:
        with pytest.raises(TypeError, match=f"float32, float16 and bfloat16, not .*{dtype}"):
            rms_norm(*inputs)


def test_backward_op_refuses_what_would_take_it_out_of_bounds():
    x, weight, dy = make_inputs((2, 8))
    rstd = forward_op(x, weight, 1e-6)[1]
    for bad_dy, bad_rstd in [(dy[:1], rstd), (dy, rstd[:1]), (dy, rstd.half())]:
        with pytest.raises(ValueError, match="dy shaped like x, and the forward's rstd"):
            backward_op(bad_dy, x, weight, bad_rstd, True)
    with pytest.raises(ValueError, match="on one device"):
        backward_op(dy.to("meta"), x, weight, rstd, True)


def test_second_derivative_is_refused():
    x, weight, dy = make_inputs((2, 8))
    x.requires_grad_()
    (dx,) = torch.autograd.grad(rms_norm(x, weight), x, dy, create_graph=True)
    assert_rounds_to(dx, exact(x, weight, dy)[1])
    with pytest.raises(NotImplementedError, match="no second derivative"):
        dx.sum().backward()


def test_forward_mode_is_refused():
    x, weight, dy = make_inputs((2, 8))
    with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
        torch.func.jvp(lambda x: rms_norm(x, weight), (x,), (dy,))
    with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
        torch.func.jvp(lambda weight: rms_norm(x, weight), (weight,), (dy[0],))


def test_module_stands_in_for_pytorchs():
    x, weight, dy = make_inputs(SHAPE)
    ours, theirs = RMSNorm(SHAPE[-1], eps=0.25), torch.nn.RMSNorm(SHAPE[-1], eps=0.25)
    assert torch.equal(ours.weight, theirs.weight)
    theirs.weight.data = weight
    ours.load_state_dict(theirs.state_dict())
    assert_rounds_to(ours(x), exact(x, weight, dy, eps=0.25)[0])
