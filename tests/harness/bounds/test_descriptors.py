"""The guard follows tensor descriptors, on a GPU and in the interpreter alike."""

import pytest

from tests.helpers import errors, told, written

OP = {"inputs": {"x": {"shape": "M N", "grad": False}}, "reference": "kernel.py:reference"}
# `y` has 5 rows of 12, and the tiles 4 of 16.
LAUNCHER = """
from triton.tools.ragged_tma import create_ragged_descriptor, load_ragged
from triton.tools.tensor_descriptor import TensorDescriptor

triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))

def reference(x):
    return x.clone()

@triton.jit
def fetch(descriptor, row):
    return descriptor.load([row, 0])

@triton.jit
def kernel(X, Y, x_desc, y_desc, M, N):
    row = tl.program_id(0) * 4
    {body}

def copy(x):
    y, (M, N), tile = torch.{fresh}_like(x), x.shape, [4, 16]
    x_desc, y_desc = (TensorDescriptor.from_tensor(tensor, tile) for tensor in (x, y))
    {host}
    kernel[(2,)](x, y, x_desc, y_desc, M, N)
    return y
"""
COPY = "y_desc.store([row, 0], fetch(x_desc, row))"


def check(lab, body=COPY, host="", fresh="zeros", modes=("bounds",)):
    candidate = written(LAUNCHER.format(body=body, host=host, fresh=fresh), "copy")
    return lab.check(candidate, op=OP, shapes=["5x12"], dtypes=["fp32"], modes=[*modes])


def made(name, shape):
    return (
        f"{name.lower()}_desc = tl.make_tensor_descriptor({name}, {shape}, [N, 1], [4, 16])\n    "
    )


@pytest.mark.parametrize(
    ("body", "host", "argument", "operation", "offset", "hint"),
    [
        (COPY, "x_desc.shape = [M + 1, N]", "x_desc", "load", 60, "shape [6, 12] and"),
        (COPY, "y_desc.strides = [16, 1]", "y_desc", "store", 64, "strides [16, 1]"),
        (made("Y", "[8, N]") + COPY, "", "Y", "store", 60, "made at kernel.py:"),
        (made("Y", "[M, 16]") + COPY.replace("store", "atomic_add"), "", "Y", "atomic", 60, "made"),
    ],
)
def test_an_access_outside_the_tensor_is_named(lab, body, host, argument, operation, offset, hint):
    job = check(lab, body, host)

    [finding] = job.checks[0].findings
    assert (finding.kind, finding.argument) == ("out_of_bounds", argument), told(job)
    access = finding.access
    assert (access.operation, access.offset, access.program_id) == (operation, offset, [1, 0, 0])
    assert f".{operation}" in finding.location.source
    assert hint in finding.hint


@pytest.mark.parametrize(
    ("body", "host"),
    [
        (made("X", "[M, N]") + COPY.replace("store", "atomic_add"), ""),
        (
            "y_desc.store([row, 0], load_ragged(x_desc, 0, M, [row, 0]))",
            "x_desc = create_ragged_descriptor(x, tile)",
        ),
    ],
    ids=["clipped", "a huge shape"],
)
def test_right_accesses_pass(lab, body, host):
    job = check(lab, body, host, modes=["bounds", "eager"])

    assert (job.verdict, job.findings, job.checks[0].notes) == ("pass", [], []), told(job)


def test_padding_with_nan_is_kept(lab):
    body = "x = x_desc.load([row, 0])\n    tl.store(Y + 100 * (tl.sum(x) == tl.sum(x)), 0.0)"

    job = check(lab, body, "x_desc.padding = 'nan'")

    assert (job.verdict, job.findings) == ("pass", []), told(job)


def test_wrong_numbers_lead_to_the_descriptor_s_store(lab):
    body = "x = fetch(x_desc, row)\n    y_desc.store([row, 0], -x)"

    [finding] = errors(check(lab, body, modes=["eager"]))

    assert finding.location.source == "y_desc.store([row, 0], -x)"


def test_what_a_short_descriptor_clips_is_unwritten(lab):
    job = check(lab, host="y_desc.shape = [4, N]", fresh="empty", modes=["eager"])

    [finding] = errors(job)
    assert finding.kind == "uninitialized", told(job)
    assert "empty_like" in finding.location.source
