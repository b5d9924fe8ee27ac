import pytest

from kvet.testing import assert_ok
from kvet_workers.harness.hooks.errors import is_cuda_fault
from tests.helpers import errors, told, written

FUNCTION = """
class Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, eps):
        ctx.x, ctx.w, ctx.eps = x.detach().clone(), w.detach().clone(), eps
        return right(x, w, eps)

    @staticmethod
    def backward(ctx, dy):
        with torch.enable_grad():
            x, w = (t.clone().requires_grad_() for t in (ctx.x, ctx.w))
            dx, dw = torch.autograd.grad(right(x, w, ctx.eps), (x, w), dy)
        {}
        return dx, dw, None

rms_norm = Norm.apply
"""
PLAIN = "memory = {{}}\ndef rms_norm(x, w, eps):\n    y = right(x, w, eps)\n    {}"


@pytest.mark.parametrize(
    ("source", "kind", "words"),
    [
        (PLAIN.format("return y * 0"), "wrong_output", "all zeros"),
        (PLAIN.format("return y.double()"), "wrong_output", "dtype torch.float64"),
        (PLAIN.format("return y.flatten()"), "wrong_output", "shape"),
        (PLAIN.format("return None"), "wrong_output", "not a tensor"),
        (
            PLAIN.format("return memory.setdefault((x.data_ptr(), x.shape), y.detach()).clone()"),
            "wrong_output",
            "on new values",
        ),
        (
            PLAIN.format("return memory.setdefault(x.shape, y.detach()).copy_(y.detach())"),
            "wrong_output",
            "overwrites",
        ),
        (PLAIN.format("return y + 0 * torch.empty_like(y)"), "uninitialized", "uninitialised"),
        (PLAIN.format("return x.detach().copy_(y.detach())"), "input_mutated", "the input `x`"),
        (
            PLAIN.format("return y.detach() if x.shape[-1] != 256 else y"),
            "wrong_gradient",
            "missing",
        ),
        (FUNCTION.format("dw = None"), "wrong_gradient", "`weight` is missing"),
        (FUNCTION.format("dw *= 1.02"), "wrong_gradient", "1.02 times"),
        (FUNCTION.format("dy.zero_()"), "input_mutated", "incoming gradient"),
        (FUNCTION.format("ctx.w.zero_()"), "input_mutated", "second backward"),
    ],
    ids=range(13),
)
def test_eager_finds(cpu_lab, source, kind, words):
    job = cpu_lab.check(written(source), shapes=["3x16"], dtypes=["fp32"], modes=["eager"])

    [finding] = errors(job)
    assert finding.kind == kind, told(job)
    assert words in told(job)
    assert finding.location.file == "kernel.py"


UNSTEADY = """
@triton.jit
def add(X, DY):
    at = tl.arange(0, 16)
    tl.{}(X + at, tl.load(DY + at))

class Copy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.errors = iter([0, {} * 2**-24])
        return x.clone()

    @staticmethod
    def backward(ctx, dy):
        add[(1,)](dx := torch.zeros_like(dy), dy)
        return dx + next(ctx.errors, 0) * dy.square().mean().sqrt()

def copy(x): return x.clone()
"""


@pytest.mark.parametrize(
    ("write", "roundoffs", "kind"),
    [
        ("atomic_add", 10, "wrong_gradient"),
        ("atomic_add", 10_000, "input_mutated"),
        ("store", 10, "input_mutated"),
    ],
)
def test_atomics_that_narrowly_miss_in_a_second_backward_overwrote_nothing(
    cpu_lab, write, roundoffs, kind
):
    op = {"inputs": {"x": "N"}, "reference": "kernel.py:copy"}
    candidate = written(UNSTEADY.format(write, roundoffs), "Copy")

    job = cpu_lab.check(candidate, op=op, shapes=["16"], dtypes=["fp32"], modes=["eager"])

    assert [finding.kind for finding in job.findings] == [kind], told(job)


def test_an_output_that_is_a_view_of_an_input_is_found(cpu_lab):
    source = "def copy(x): return x.clone()\ndef view(x): return x.view_as(x)"
    op = {"inputs": {"x": "N"}, "reference": "kernel.py:copy"}

    job = cpu_lab.check(written(source, "view"), op=op, shapes=["4"], modes=["eager"])

    assert [finding.kind for finding in job.findings] == ["aliased_output"]


@pytest.mark.parametrize(
    ("op", "source", "values"),
    [
        (
            "softmax",
            "def f(x):\n    e = (x - x.amax(-1, True).clamp(min=0)).exp()\n"
            "    return e / e.sum(-1, True)",
            "negative",
        ),
        (
            "rmsnorm",
            "def f(x, w, eps):\n    return x * (x * x).mean(-1, True).clamp(eps).rsqrt() * w",
            "tiny",
        ),
    ],
)
def test_hard_values_show_a_fault_and_stay_in_its_smallest_case(cpu_lab, op, source, values):
    job = cpu_lab.check(written(source, "f"), op=op, dtypes=["fp32"], modes=["eager"])

    finding = errors(job)[0]
    assert finding.case.inputs["x"].values == values or finding.case.scalars["eps"] > 1e-6, told(
        job
    )
    assert finding.mismatch.allowances >= 20


@pytest.mark.parametrize(
    ("op", "body", "values"),
    [
        (
            "softmax",
            "torch.nn.functional.pad(x, (0, 3), value=-1e4).softmax(-1)[..., :-3]",
            "masked",
        ),
        (
            "layernorm",
            "(x - (m := x.mean(-1, True))) * ((x * x).mean(-1, True) - m * m + eps).rsqrt() * w",
            "distant",
        ),
    ],
)
def test_far_values_show_a_fault(cpu_lab, op, body, values):
    source = f"def f(x, w=None, eps=None): return {body}"
    cases = [{"shape": [5, 257], "inputs": {"x": {"values": kind}}} for kind in ("normal", values)]

    job = cpu_lab.check(written(source, "f"), op=op, cases=cases, modes=["eager"])

    failed = [check.case for check in job.checks if check.outcome == "failed"]
    assert [case.inputs["x"].values for case in failed] == [values], told(job)


TWO_OUTPUTS = """
def reference(x):
    return 2 * x, 3 * x

class Both(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        first, second = reference(x)
        {}
        return first, second

    @staticmethod
    def backward(ctx, first, second):
        return 2 * first + 3 * second
"""


@pytest.mark.parametrize(
    ("deed", "words"),
    [
        ("pass", "PASS"),
        ("ctx.mark_non_differentiable(second)", "no gradient flows back from `output[1]`"),
        ("ctx.set_materialize_grads(False)", "when only `output[0]` is used"),
    ],
)
def test_each_output_takes_a_gradient_and_may_go_unused(cpu_lab, deed, words):
    op = {"inputs": {"x": "N"}, "reference": "kernel.py:reference"}

    job = cpu_lab.check(written(TWO_OUTPUTS.format(deed), "Both"), op=op, shapes="4", modes="eager")

    assert (job.verdict == "pass") == (deed == "pass")
    assert words in " ".join(told(job).split())


def test_a_custom_op_beside_the_reference_does_not_replace_the_candidate_s(cpu_lab):
    source = """
import torch

@torch.library.custom_op("copied::times", mutates_args=())
def times(x: torch.Tensor) -> torch.Tensor:
    return {} * x

def plain(x):
    return 2 * x
"""
    files = {"old.py": source.format(2), "new.py": source.format(3)}
    op = {"inputs": {"x": "N"}, "reference": "old.py:plain"}

    job = cpu_lab.check({"files": files, "entry": "new.py:times"}, op=op, shapes="4", modes="eager")

    assert [finding.kind for finding in errors(job)] == ["wrong_output"], told(job)


def test_a_fault_of_the_first_call_is_not_shrunk_to_one_of_the_second(cpu_lab):
    source = """
    firsts = {}

    def rms_norm(x, w, eps):
        is_first = torch.equal(x, firsts.setdefault(x.shape, x.detach().clone()))
        return right(x, w, eps) * (1 if is_first and x.shape[-1] < 4 else 2)
    """

    job = cpu_lab.check(written(source), shapes="1x16", dtypes="fp32", modes="eager")

    [finding] = errors(job)
    assert 4 <= finding.case.shape[-1] < 16, told(job)
    assert "second call" not in finding.message


def test_only_a_real_cuda_fault_is_a_crash():
    advice = "Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions."

    assert is_cuda_fault(RuntimeError(f"CUDA error: device-side assert triggered\n{advice}"))
    assert is_cuda_fault(RuntimeError("operation not supported on global/shared address space"))
    assert not is_cuda_fault(RuntimeError(f"CUDA error: out of memory\n{advice}"))


def test_a_long_sum_may_not_leave_out_its_last_element(here):
    def softmax(x):
        powers = x.float().exp()
        return (powers / powers[..., :-1].sum(-1, keepdim=True)).to(x.dtype)

    with pytest.raises(AssertionError, match="wrong_output"):
        assert_ok(softmax, "softmax", shapes=["2x65537"], dtypes=["fp32"], modes=["eager"])
