from contextlib import nullcontext

import pytest
import torch
import triton

from kvet.testing import assert_ok
from kvet_workers.harness.faults import Fault
from kvet_workers.harness.modes import cudagraph, eager
from tests.helpers import errors, kept, told, written

CASE = {"shapes": ["2x3x32"], "dtypes": ["fp32"]}

BRANCHES = """
def rms_norm(x, weight, eps=1e-6):
    if x.abs().max() == 0:
        return x * weight
    return right(x, weight, eps)
"""
FIXED_BATCH = """
def rms_norm(x, weight, eps=1e-6):
    return right(x.reshape(int(x.shape[0]), -1, x.shape[-1]), weight, eps)
"""
FAKE_STRIDES = """
@torch.library.custom_op("t::norm", mutates_args=())
def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
    return right(x, weight, eps).mT.contiguous().mT

@rms_norm.register_fake
def _(x, weight, eps):
    return x.new_empty(x.shape)
"""
# Functionalization drops a call whose result is unused and whose write it was not told of.
HIDDEN_WRITE = """
@torch.library.custom_op("t::scale", mutates_args=())
def scale(y: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    y.mul_(weight)
    return y.new_zeros(1)

@scale.register_fake
def _(y, weight):
    return y.new_empty(1)

def rms_norm(x, weight, eps=1e-6):
    y = right(x.detach(), 1.0, eps)
    scale(y, weight.detach())
    return y
"""
DEFAULT_STREAM = """
@triton.jit
def copy(SOURCE, TARGET, N, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(TARGET + at, tl.load(SOURCE + at, at < N), at < N)

def rms_norm(x, weight, eps=1e-6):
    kept = torch.empty_like(weight)
    with torch.cuda.stream(torch.cuda.default_stream()):
        copy[(1,)](weight, kept, len(weight), 32)
    return right(x.detach(), kept, eps)
"""
BARE_LAUNCH = """
@triton.jit
def nothing(X):
    pass

def rms_norm(x, weight, eps=1e-6):
    nothing[(1,)](x)
    return right(x, weight, eps)
"""


@pytest.mark.parametrize(
    ("mode", "source", "kind"),
    [
        ("opcheck", FAKE_STRIDES, "bad_registration"),
        ("export", BRANCHES, "trace_failure"),
        ("export", FIXED_BATCH, "trace_failure"),
        ("dynamo", BRANCHES, "trace_failure"),
        ("aot_eager", HIDDEN_WRITE, "wrong_output"),
        ("inductor", FAKE_STRIDES, "trace_failure"),
        ("pipeline", BRANCHES, "trace_failure"),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_each_tracer_fails_what_only_eager_takes(lab, mode, source, kind):
    job = kept(lab.check(written(source), modes=["eager", mode], **CASE))

    outcomes = {check.mode: check.outcome for check in job.checks}
    assert outcomes == {"eager": "passed", mode: "failed"}, told(job)
    assert [finding.kind for finding in errors(job)] == [kind], told(job)
    if source is BRANCHES:
        assert "x.abs().max() == 0" in job.findings[0].location.source


@pytest.mark.gpu
def test_cudagraph_fails_a_launch_on_the_default_stream(gpu_lab):
    job = kept(gpu_lab.check(written(DEFAULT_STREAM), modes=["eager", "cudagraph"], **CASE))

    outcomes = {check.mode: check.outcome for check in job.checks}
    assert outcomes == {"eager": "passed", "cudagraph": "failed"}, told(job)


@pytest.mark.parametrize(
    ("fields", "verdict", "severity"),
    [
        ({"modes": ["export"]}, "fail", "error"),
        ({"modes": ["tracing"]}, "incomplete", "warning"),
        ({}, "pass", "warning"),
        ({"strict": True}, "fail", "error"),
    ],
)
def test_a_bare_launch_fails_only_if_tracing_was_demanded(cpu_lab, fields, verdict, severity):
    job = cpu_lab.check(written(BARE_LAUNCH), **CASE, **fields)

    [finding] = job.findings
    assert (job.verdict, finding.kind, finding.severity) == (verdict, "not_traceable", severity)
    assert finding.location.source == "nothing[(1,)](x)"
    assert "custom_op" in finding.hint


@pytest.mark.parametrize(("fields", "verdict"), [({}, "pass"), ({"modes": ["dynamo"]}, "fail")])
def test_a_branch_on_values_beside_a_bare_launch_is_a_limit_too(cpu_lab, fields, verdict):
    source = BARE_LAUNCH.replace(
        "    return right", "    if x.sum() > 1e9: x = x + 1\n    return right"
    )

    job = cpu_lab.check(written(source), **CASE, **fields)

    assert (job.verdict, {f.kind for f in job.findings}) == (verdict, {"not_traceable"}), told(job)
    assert any("x.sum() > 1e9" in finding.location.source for finding in job.findings)


def test_export_keeps_to_the_guards_and_stores_the_graph(cpu_lab):
    source = """
    from kvet_kernels import rms_norm as fused

    def rms_norm(x, weight, eps=1e-6):
        return fused(x, weight, eps) if x.shape[1] < 4 else right(x, weight, eps)
    """

    job = cpu_lab.check(written(source), modes=["export"], **CASE)

    assert job.verdict == "pass", told(job)
    assert "fused_rmsnorm_forward" in job.checks[0].artifacts["graph"]
    assert "the exported program also ran on [2, 2, 32]" in job.checks[0].notes


@pytest.mark.gpu
def test_cudagraph_takes_a_gradient_that_is_a_view_of_an_input(gpu_lab):
    source = """
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.x = x.view(-1)
            return x * x

        @staticmethod
        def backward(ctx, dy):
            ctx.x.data.mul_(2 * dy.reshape(-1))
            return ctx.x.view(dy.shape)

    def square(x): return x * x
    """
    op = {"inputs": {"x": "... N"}, "reference": "kernel.py:square"}

    job = gpu_lab.check(written(source, "Square"), op=op, modes=["cudagraph"], **CASE)

    assert job.verdict == "pass", told(job)


@pytest.mark.slow
@pytest.mark.parametrize("writes", [False, True])
def test_an_op_on_float8_is_judged_and_not_blamed_for_its_dtype(here, writes):
    def doubled(x):
        return (2 * x.float()).to(x.dtype)

    @torch.library.custom_op(f"float8::doubled_{writes}", mutates_args=())
    def op(x: torch.Tensor) -> torch.Tensor:
        result = doubled(x)
        if writes:
            x.copy_(result)
        return result

    op.register_fake(torch.empty_like)
    undeclared = pytest.raises(AssertionError, match="not defined as mutable")
    with undeclared if writes else nullcontext():
        assert_ok(
            lambda x: op(x),
            inputs=lambda draw: {"x": draw.tensor("x", (4, 8), torch.float8_e4m3fn, grad=False)},
            reference=doubled,
            cases=[{"dtype": "float32"}],
            modes=["opcheck"] if writes else ["opcheck", "export", "aot_eager", "pipeline"],
        )


@triton.jit
def nothing(X):
    pass


@pytest.mark.slow
@pytest.mark.parametrize(("launches", "kind"), [(1, "not_traceable"), (0, "trace_failure")])
def test_a_failed_recording_is_only_a_limit_beside_a_bare_launch(monkeypatch, launches, kind):
    def doubled(x):
        for _ in range(launches):
            nothing[(1,)](x)
        return x * 2

    def fail(*_):
        raise Fault("trace_failure", "it waits for the GPU")

    monkeypatch.setattr(cudagraph, "Graphs", fail)
    monkeypatch.setattr(eager, "run", cudagraph.run)  # which no job without a GPU is given

    with pytest.raises(AssertionError, match=kind):
        op = {"inputs": {"x": "N"}}
        assert_ok(doubled, op, reference=lambda x: x + x, modes=["eager"], shapes=["8"])


@pytest.mark.gpu
@pytest.mark.parametrize("wait", ["x[x > 0]", "torch.cuda.synchronize()"])
def test_unregistered_code_that_waits_for_the_gpu_passes_and_is_timed(gpu_lab, wait):
    source = BARE_LAUNCH.replace("    return right", f"    {wait}\n    return right")

    job = gpu_lab.check(written(source), **CASE)

    outcomes = {check.mode: check.outcome for check in job.checks}
    assert job.verdict == "pass", told(job)
    assert (outcomes["cudagraph"], outcomes["bench"]) == ("skipped", "passed")
