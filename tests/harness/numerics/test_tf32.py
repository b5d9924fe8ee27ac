"""Triton's float32 `dot` is tf32 unless it is told otherwise, whatever the reference does."""

import pytest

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
