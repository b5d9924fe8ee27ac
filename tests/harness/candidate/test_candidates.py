"""Real signatures fit, and what does not fit gets one clear message."""

import math

import pytest

from tests.helpers import errors, stored, told, written

CASE = {"shapes": ["2x3x8"], "dtypes": ["fp16"], "modes": ["eager"]}

MODULE = """
class rms_norm(torch.nn.Module):
    def __init__(self, hidden_size, variance_epsilon=1.0, offset=1.0):
        super().__init__()
        self.gamma = torch.nn.Parameter(torch.ones(hidden_size))
        self.eps, self.offset = variance_epsilon, offset

    def forward(self, hidden_states):
        return right(hidden_states, self.gamma + self.offset, self.eps)
"""


@pytest.mark.parametrize(
    ("source", "args"),
    [
        ("def rms_norm(eps, W, X): return right(X, W, eps)", {}),
        ("def rms_norm(a, b, c): return right(a, b, c)", {}),
        ("def rms_norm(*args, **kwargs): return right(*args, **kwargs)", {}),
        ("def rms_norm(x, w, bias=None, *, epsilon=1): return right(x, w, epsilon)", {}),
        ("def rms_norm(x, w, bias, eps, k): return right(x, w, eps) * k", {"bias": None, "k": 1}),
        ("def rms_norm(x, w): return right(x, w, 0.5)", {"eps": 0.5}),
        ("def rms_norm(x, w, eps): return right(x, w, eps), x.sum()", {}),
        ("def rms_norm(x, w, eps): return right(x, w, eps).detach()", {}),
        ("rms_norm = torch.nn.functional.rms_norm", {}),
        ("rms_norm = torch.nn.RMSNorm", {}),
        (MODULE, {"offset": 0}),
    ],
)
def test_it_fits_without_a_wrapper(cpu_lab, source, args):
    job = cpu_lab.check(written(source, args=args), **CASE)

    assert (job.verdict, job.findings) == ("pass", []), told(job)


@pytest.mark.parametrize(
    ("source", "args", "words", "line"),
    [
        ("def rms_norm(x:", {}, "SyntaxError", "def rms_norm(x:"),
        ("import no_such_thing", {}, "No module named 'no_such_thing'", "import no_such_thing"),
        ("def rmsnorm(x, w): ...", {}, "has no `rms_norm`", None),
        ("def rms_norm(x): ...", {}, "no parameter for `weight`", "def rms_norm(x): ..."),
        ("def rms_norm(x, w, eps, mode): ...", {}, "--arg mode=VALUE", None),
        ("rms_norm = right", {"ofset": 1}, "takes no argument `ofset`", None),
        ("@triton.jit\ndef rms_norm(X, W): pass", {}, "the one that launches it", None),
    ],
)
def test_what_does_not_load_is_one_finding(cpu_lab, source, args, words, line):
    job = cpu_lab.check(written(source, args=args))

    [finding] = job.findings
    assert (job.verdict, finding.kind, len(job.checks)) == ("fail", "bad_candidate", 1)
    assert words in finding.message
    assert line is None or finding.location.source == line


def test_an_infinity_or_nan_reaches_the_kernel_and_its_stored_case(cpu_lab):
    source = """
    def f(x, fill, others):
        assert repr([fill, others]) == "[-inf, [inf, nan]]"
        return x * 2
    """
    op = {"inputs": {"x": "... N"}, "scalars": {"fill": [0.0]}, "reference": "kernel.py:f"}
    args = {"fill": -math.inf, "others": [math.inf, math.nan]}

    job = cpu_lab.check(written(source, "f", args=args), op=op, **CASE)

    assert (job.verdict, job.checks[0].case.scalars) == ("pass", {"fill": -math.inf}), told(job)


def test_a_package_keeps_its_own_imports_and_its_own_reference(cpu_lab):
    files = {
        "src/kernels/__init__.py": "",
        "src/kernels/scale.py": "def scale(w, offset): return w + offset",
        "src/kernels/ops/__init__.py": "",
        "src/kernels/ops/norm.py": (
            "import kernels.scale\nfrom ..scale import scale\n"
            "def norm(x, w, eps, offset): return x * scale(w, offset)"
        ),
        "plain.py": "def plain(x, weight, offset): return x * weight + x * offset",
    }
    candidate = {"files": files, "entry": "src/kernels/ops/norm.py:norm", "args": {"offset": 1}}

    assert cpu_lab.check(candidate, reference="plain.py:plain", **CASE).verdict == "pass"
    assert cpu_lab.check(candidate, **CASE).verdict == "fail"


@pytest.mark.parametrize(
    ("guard", "fields", "verdict"),
    [
        ("assert x.shape[-1] == 256", {"suite": "quick"}, "pass"),
        ("torch._check(x.shape[-1] == 256)", {"suite": "quick"}, "pass"),
        ("assert x.shape[-1] == 256", {"suite": "quick", "strict": True}, "fail"),
        ("assert x.shape[-1] == 256", CASE, "fail"),
        ("raise ValueError('never')", {"suite": "quick"}, "incomplete"),
        ("assert x.is_cuda and torch.empty(1, device='cuda').is_cuda", CASE, "pass"),
        ("torch.cuda.CUDAGraph()", CASE, "incomplete"),
    ],
)
def test_a_limit_is_not_a_fault(cpu_lab, guard, fields, verdict):
    source = f"def rms_norm(x, w, eps):\n    {guard}\n    return right(x, w, eps)"

    job = cpu_lab.check(written(source), **fields)

    assert job.verdict == verdict, told(job)
    assert {finding.kind for finding in job.findings} <= {"refused"}


def test_intent_and_waivers(cpu_lab):
    candidate = stored("tests/zoo/faulty/overwritten_gradient.py:rms_norm")
    waiver = {"kind": "input_mutated", "argument": "grad", "reason": "callers know"}

    declared = cpu_lab.check(candidate, intent={"overwrites_grad": True}, **CASE)
    waived = cpu_lab.check(candidate, intent={"waivers": [waiver]}, **CASE)
    missed = cpu_lab.check(candidate, intent={"waivers": [waiver | {"argument": "x"}]}, **CASE)

    assert (declared.verdict, declared.findings) == ("pass", [])
    assert (waived.verdict, waived.findings[0].waiver) == ("pass", "callers know")
    assert "waived because: callers know" in told(waived)
    assert missed.verdict == "fail"


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (2, "fail")])
def test_an_op_may_write_an_input_and_return_several_outputs(cpu_lab, factor, verdict):
    source = f"""
    def reference(x, residual, index):
        residual += x
        return residual.sum(-1), residual[..., index]

    def fused(x, residual, index):
        total = residual + x
        residual.add_(x, alpha={factor})
        return total.sum(-1), total[..., index]
    """
    inputs = {
        "x": "... N",
        "residual": "... N",
        "index": {"shape": "K", "dtype": "long", "high": "N"},
    }
    op = {"inputs": inputs, "mutates": ["residual"], "reference": "kernel.py:reference"}

    job = cpu_lab.check(written(source, "fused"), op=op, suite="quick", modes=["eager", "dynamo"])

    assert job.verdict == verdict, told(job)
    assert [finding.argument for finding in errors(job)] == ["residual"] * (verdict == "fail")


def test_no_case_asks_for_an_index_into_nothing(cpu_lab):
    source = "def embed(table, index): return table[index]"
    inputs = {"table": "V D", "index": {"shape": "M", "dtype": "int64", "high": "V"}}
    op = {"inputs": inputs, "reference": "kernel.py:embed"}

    job = cpu_lab.check(written(source, "embed"), op=op, suite="quick", shapes=["0x4"])

    impossible = [check for check in job.checks if check.case.dims["V"] == 0]
    assert {check.case.shape[1] for check in impossible} == {4}
    assert all("impossible" in check.reason for check in impossible), told(job)
