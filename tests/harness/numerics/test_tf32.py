"""Triton's float32 `dot` is tf32 unless it is told otherwise, whatever the reference does."""

import pytest
import torch

from kvet.testing import assert_ok
from kvet_schemas.reports.results import is_gap
from kvet_workers.harness import checking, places
from kvet_workers.harness.hooks.products import Products
from kvet_workers.harness.numerics.moves import Moves
from tests.harness.numerics import products
from tests.helpers import told, written

SOURCE = """
def reference(a, b):
    return (a[:, :, None] * b).sum(1)

@triton.jit
def kernel(A, B, C, PRECISION: tl.constexpr):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)
    tl.store(C + at, tl.dot(tl.load(A + at), tl.load(B + at), input_precision=PRECISION))

def product(a, b, precision, factor):
    c = torch.empty_like(a)
    kernel[(1,)](a, b, c, precision)
    return c * factor
"""
OP = {"inputs": {"a": "32 32", "b": "32 32"}, "reference": "kernel.py:reference"}


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("precision", "factor", "verdict"),
    [("tf32", 1, "pass"), ("tf32", 1.05, "fail"), ("ieee", 1, "pass"), ("ieee", 1.0005, "fail")],
)
def test_a_kernel_is_judged_at_the_precision_of_its_products(gpu_lab, precision, factor, verdict):
    candidate = written(SOURCE, "product", args={"precision": precision, "factor": factor})

    job = gpu_lab.check(candidate, op=OP, shapes=["32x32"], dtypes=["fp32"], modes=["eager"])

    assert job.verdict == verdict, told(job)


@pytest.mark.parametrize("operands", ["a, b", "a.half(), b.half()"])
def test_the_interpreter_passes_what_a_gpu_would(cpu_lab, operands):
    source = SOURCE.replace("](a, b,", f"]({operands},")
    candidate = written(source, "product", args={"precision": "tf32", "factor": 1.0005})

    job = cpu_lab.check(candidate, op=OP, shapes=["32x32"], dtypes=["fp32"], modes=["eager"])

    assert job.verdict == "pass", told(job)
    assert any("tf32" in note for check in job.checks for note in check.notes)


def checked(precision, tf32, **args):
    return assert_ok(
        products.product,
        inputs=lambda draw: {name: draw.tensor(name, (32, 32), grad=False) for name in "ab"},
        reference=lambda a, b: a @ b,
        args={"precision": precision, **args},
        intent={"tf32": tf32},
        cases=[{"dtype": "float32"}],
        modes=["eager"],
    )


def test_true_float32_fails_at_a_dot_that_is_left_at_tf32(here):
    with pytest.raises(AssertionError) as raised:
        checked("tf32", tf32=False)

    for words in ("error: wrong_output", "# the product", "`input_precision="):
        assert words in str(raised.value)


@pytest.mark.parametrize("precision", ["ieee", "tf32x3"])
def test_true_float32_passes_and_a_little_less_fails(here, precision):
    checked(precision, tf32=False)

    with pytest.raises(AssertionError, match="wrong_output") as raised:
        checked(precision, tf32=False, factor=1.0001)
    assert "input_precision=" not in str(raised.value).partition("hint:")[2]


@pytest.mark.parametrize("precision", ["bf16x3", "bf16x6"])
def test_products_of_bfloat16_parts_pass_and_a_wrong_one_fails(here, precision):
    checked(precision, tf32=True)

    with pytest.raises(AssertionError, match="wrong_output"):
        checked(precision, tf32=True, factor=1.05)


@pytest.mark.parametrize(("precision", "is_coarse"), [("bf16x3", True), ("bf16x6", False)])
def test_three_parts_are_less_than_float32(here, precision, is_coarse):
    a, compiled = torch.ones(32, 32, device=here), Products()
    [check] = checked(precision, tf32=True, factor=1.0005).checks

    with places.in_authors_process(), checking.prepared(here), compiled.compiled():
        products.product(a, a, precision)

    assert compiled.in_half == is_coarse
    assert any("precision of tf32" in note for note in check.notes) == is_coarse


def test_a_wrong_output_does_not_drag_in_one_that_is_within_tf32(here):
    def both(a, b):
        return products.product(a, b, "tf32", 1.0005), a * 1.05

    with pytest.raises(AssertionError, match=r"`output\[1\]` is wrong") as raised:
        assert_ok(
            both,
            inputs=lambda draw: {name: draw.tensor(name, (32, 32), grad=False) for name in "ab"},
            reference=lambda a, b: ((a[:, :, None] * b).sum(1), a * 1),
            cases=[{"dtype": "float32"}],
            modes=["eager"],
        )
    assert "output[0]" not in str(raised.value)


@pytest.mark.parametrize(("precision", "noted"), [("tf32", True), ("ieee", False)])
def test_otherwise_tf32_is_only_noted(here, precision, noted):
    [check] = checked(precision, tf32=True).checks

    assert any(note.startswith("not true float32") for note in check.notes) == noted


def test_reports_show_that_the_allowance_was_widened(here):
    [check] = checked("tf32", tf32=True, factor=1.0005).checks

    assert any("precision of tf32" in note for note in filter(is_gap, check.notes))


def test_a_result_within_tf32_s_allowance_costs_no_reruns_of_the_reference(here, monkeypatch):
    reruns = []
    rerun = Moves._run
    monkeypatch.setattr(Moves, "_run", lambda moves: reruns.append(rerun(moves)))

    checked("tf32", tf32=True, factor=1.0005)
    assert not reruns

    checked("ieee", tf32=True, factor=1.0005)
    assert reruns


def test_the_compiler_s_output_names_the_line_within_a_helper(here):
    a, found = torch.ones(32, 32, device=here), Products()

    with places.in_authors_process(), checking.prepared(here), found.compiled():
        products.product(a, a, "tf32")

    assert [place.source[-13:] for place in found.in_tf32] == ["# the product"]
