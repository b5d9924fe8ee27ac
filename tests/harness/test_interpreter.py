"""What the interpreter gets wrong as it comes. A release of Triton that moves its internals
fails here first. On a GPU the same kernels show that the mended meaning is the real one."""

import pytest

from tests.helpers import told, written

OP = {"inputs": {"x": {"shape": "N", "grad": False}}, "reference": "kernel.py:reference"}
SOURCE = """
from triton.language.extra import libdevice
from triton.language.extra.libdevice import tanh

def reference(x):
    return {}

@triton.autotune([triton.Config({{"BLOCK": 16}}), triton.Config({{"BLOCK": 32}})], ["n"])
@triton.jit
def kernel(X, Y, n, half, yes, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    x = tl.load(X + at, at < n, other=0.0)
    {}
    tl.store(Y + at, y, at < n)

def candidate(x):
    assert torch.cuda.get_device_properties(x.device).multi_processor_count > 0
    y = torch.empty_like(x)
    with torch.cuda.device(x.device):
        kernel[lambda meta: [triton.cdiv(meta["n"], meta["BLOCK"])]](x, y, len(x), 0.5, True)
    return y
"""


def check(lab, body, reference="x"):
    candidate = written(SOURCE.format(reference, body), "candidate")
    return lab.check(candidate, op=OP, shapes=["10"], dtypes=["bf16"], modes=["eager"])


@pytest.mark.parametrize(
    ("body", "reference"),
    [
        ("y = x * x - x + 1.5", "x * x - x + 1.5"),
        ("y = tl.where(x > 0, x, -x) + tl.sum(x)", "x.abs() + x.sum()"),
        ("y = x.to(tl.float16) * half.to(tl.float16) if yes else x.to(tl.float16)", "x / 2"),
        ("y = x.to(tl.float32)\n    for i in range(n):\n        y += i.to(tl.float32)", "x + 45"),
        ("y = min(x, x * 0)", "x.clamp(max=0)"),
        ("y = tanh(x.to(tl.float32)) * libdevice.rsqrt(half)", "x.tanh() * 2**0.5"),
    ],
)
def test_right_kernels_pass(lab, body, reference):
    job = check(lab, body, reference)

    assert job.verdict == "pass", told(job)


def test_what_the_interpreter_cannot_run_is_skipped(cpu_lab):
    job = check(
        cpu_lab, 'y = tl.inline_asm_elementwise("mov.b16 $0, $1;", "=h,h", [x], x.dtype, True, 1)'
    )

    assert (job.verdict, job.findings) == ("incomplete", []), told(job)
    assert "interpreter cannot run kernel.py:" in job.reason


@pytest.mark.parametrize("body", ["y = x + nothing", "y = x + tl.arange(0, 3)"])
def test_a_kernel_that_does_not_compile_is_blamed_at_its_line(lab, body):
    job = check(lab, body)

    [finding] = job.findings
    assert (finding.kind, finding.location.source) == ("exception", body), told(job)
