import functools
import inspect
import os
import subprocess
import sys

import pytest
import torch
import triton
import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime import Autotuner, JITFunction

from examples import norms
from kvet.testing import assert_ok, capture
from kvet_kernels import references
from tests.helpers import ROOT
from tests.testing import tuned
from tests.zoo.right.function_class import RMSNormFunction
from tests.zoo.right.module_class import RMSNorm

SMALL = {"shapes": ["3x40"], "dtypes": ["fp32"], "modes": ["bounds", "eager"]}


def state_of_triton():
    owners = (JITFunction, Autotuner, TritonSemantic, triton.language, triton.language.tensor)
    members = [dict(inspect.getmembers_static(owner), __annotations__=None) for owner in owners]
    variables = {name: value for name, value in os.environ.items() if "TRITON" in name}
    return members, variables, triton.knobs.runtime.interpret, list(sys.path)


def test_a_fault_reads_like_the_report_and_leaves_triton_as_it_was(here):
    before, names = state_of_triton(), set(vars(norms))

    with pytest.raises(AssertionError) as raised:
        assert_ok(norms.rms_norm, op="rmsnorm", suite="quick")

    report = str(raised.value)
    assert report.startswith("error: out_of_bounds (found by bounds)")
    for words in ("examples/norms.py:37", "`x.stride(0)`", "smallest case: 1x2x2", "FAIL"):
        assert words in report
    assert (state_of_triton(), set(vars(norms))) == (before, names)


@pytest.mark.parametrize(
    "candidate",
    [
        RMSNormFunction,
        RMSNormFunction.apply,
        RMSNorm,
        lambda x, weight, eps: references.rms_norm(x, weight, eps),
        functools.partial(tuned.rms_norm, cut=0),
    ],
    ids=["class", "apply", "module", "lambda", "partial"],
)
def test_any_callable_passes_even_under_no_grad(here, candidate):
    with torch.no_grad():
        job = assert_ok(candidate, **SMALL | {"modes": ["eager"]})

    assert [check.outcome for check in job.checks] == ["passed"]
    assert not job.checks[0].notes or isinstance(candidate, functools.partial)


def test_an_op_of_ones_own_takes_a_function_as_its_reference(here):
    op = {"inputs": {"x": "... N"}}

    assert_ok(lambda x: x + x, op, reference=lambda x: 2 * x)
    with pytest.raises(AssertionError, match="wrong_output"):
        assert_ok(lambda x: x * x, op, reference=lambda x: 2 * x)


def test_an_op_of_kvet_toml_is_found(here, monkeypatch):
    from examples.matmul.matmul import matmul

    monkeypatch.chdir(ROOT / "examples/matmul")

    job = assert_ok(lambda a, b: matmul(a, b), "matmul", shapes="5x7", modes="eager")

    assert job.op == "matmul"


def test_deep_reaches_a_tuner_that_is_built_for_each_call(here):
    def rms_norm(x, weight, eps):
        y, tuner = torch.empty_like(x), triton.autotune(tuned.kernel.configs, ["N"])
        tuner(tuned.kernel.fn)[(len(x),)](x, weight, y, x.shape[1], eps, 1)
        return y

    case = {"shape": [2, 600], "every_configuration": True}

    with pytest.raises(AssertionError, match="when `kernel` runs with BLOCK=16"):
        assert_ok(rms_norm, cases=[case], modes="eager", intent={"backward": False})


@triton.jit
def add_to(X, Y, N, BLOCK: tl.constexpr):
    cols = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(Y + cols, tl.load(X + cols, cols < N), cols < N)


def test_each_tuner_of_one_kernel_is_tuned(here):
    configs = [triton.Config({"BLOCK": 16}), triton.Config({"BLOCK": 32})]
    careful = triton.autotune(configs, ["N"], reset_to_zero=["Y"])(add_to)
    careless = triton.autotune(configs, ["N"])(add_to)

    def check(*tuners):
        def twice(x):
            parts = [torch.zeros_like(x) for _ in tuners]
            for tuner, part in zip(tuners, parts, strict=True):
                tuner[(1,)](x, part, len(x))
            return sum(parts)

        op = {"inputs": {"x": "N"}}
        assert_ok(twice, op, reference=lambda x: 2 * x, **SMALL | {"shapes": "9"})

    check(careful, careful)
    with pytest.raises(AssertionError, match="wrong_output"):
        check(careful, careless)


def test_a_candidate_that_compiles_itself_passes(here):
    assert_ok(torch.compile(tuned.rms_norm, backend="eager"), "rmsnorm", **SMALL)


def test_captured_values_that_the_reference_rejects_blame_nobody(here, tmp_path):
    op = {"inputs": {"x": "M N", "at": {"shape": "M", "dtype": "int64", "high": "N"}}}
    capture(tmp_path / "a.safetensors", x=torch.ones(2, 4), at=torch.tensor([1, 9]))

    def pick(x, at):
        return x[torch.arange(len(x), device=x.device), at]

    with pytest.raises(AssertionError, match=r"INCOMPLETE(.|\n)*reference does not take"):
        assert_ok(pick, op, reference=pick, tensors=tmp_path / "a.safetensors", modes="eager")


def test_what_did_not_run_is_no_pass(here):
    with pytest.raises(AssertionError, match=r"INCOMPLETE(.|\n)*it needs `kvet check`"):
        assert_ok(tuned.rms_norm, **SMALL | {"modes": ["memcheck"]})


def test_a_guessed_op_is_told_and_one_that_does_not_fit_is_asked_for(here):
    def softmax(x):
        return x

    def log_softmax(x):
        return x.softmax(-1)

    with pytest.raises(AssertionError, match="The op was guessed to be softmax"):
        assert_ok(softmax, **SMALL)
    with pytest.raises(ValueError, match="which op is `log_softmax`"):
        assert_ok(log_softmax, **SMALL)


def test_a_written_input_keeps_its_offset(here):
    op = {"inputs": {"x": "M N"}, "mutates": ["x"]}
    case = {"shape": [4, 8], "inputs": {"x": {"layout": "offset"}}}
    job = {"reference": lambda x: x.mul_(2), "cases": [case], "modes": "eager"}

    assert_ok(lambda x: x.add_(x), op, intent={"backward": False}, **job)
    with pytest.raises(AssertionError, match="wrong_output"):
        assert_ok(
            lambda x: x.as_strided(x.shape, x.stride(), 0).mul_(2),
            op, intent={"backward": False}, **job,
        )  # fmt: skip


def test_a_mistake_is_no_assertion():
    with pytest.raises(ValueError, match="did you mean 'rmsnorm'"):
        assert_ok(tuned.rms_norm, op="rmsnrom")
    with pytest.raises(ValueError, match="pass the module's class"):
        assert_ok(torch.nn.LayerNorm(8))


def test_it_works_where_the_interpreter_was_on_from_the_start():
    script = (
        "from kvet.testing import assert_ok; from tests.testing.tuned import rms_norm;"
        "print(assert_ok(rms_norm, shapes='3x40', modes='eager').checks[0].engine)"
    )
    env = os.environ | {"TRITON_INTERPRET": "1"}

    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=env, capture_output=True)

    assert done.stdout == b"interpreter\n", done.stderr


def test_it_neither_uses_nor_changes_what_was_tuned_before(here, monkeypatch):
    wrong = {(40, *["torch.float32"] * 3): tuned.kernel.configs[2]}
    monkeypatch.setattr(tuned.kernel, "cache", dict(wrong))

    assert_ok(tuned.rms_norm, **SMALL)

    assert tuned.kernel.cache == wrong


def clamped(x, weight, eps):
    return references.rms_norm(x.clamp(-5000, 5000), weight, eps)


def test_captured_values_find_what_generated_ones_miss(here, tmp_path):
    x = torch.randn(4, 24)
    x[1, 3] = 20_000
    capture(tmp_path / "step.safetensors", x=x, eps=1e-5)
    assert_ok(clamped)

    with pytest.raises(AssertionError, match="fails on the captured tensors") as raised:
        assert_ok(clamped, tensors=tmp_path / "step.safetensors", modes="eager")

    assert "4x24 fp32 eps=1e-05 from " in str(raised.value)


def test_a_capture_keeps_values_strides_and_alignment(here, tmp_path):
    x = torch.randn(30, 1000).bfloat16().T[601:606, ::2]
    weight, grad = torch.randn(15), torch.randn(15).bfloat16().expand(5, 15)
    capture(tmp_path / "a.safetensors", x=x, weight=weight, grad=grad)
    seen = []

    def spy(x, weight, eps):
        y = references.rms_norm(x, weight, eps)
        seen.extend([x.detach().clone(), x.stride(), x.data_ptr() % 16, weight.detach().clone()])
        y.register_hook(lambda dy: seen.extend([dy.clone(), dy.stride()]))
        return y

    assert_ok(spy, tensors=[tmp_path / "a.safetensors"], modes="eager")

    assert seen[1:3] + seen[5:6] == [(1, 2000), 2, (0, 1)]
    assert all(map(torch.equal, (seen[i].cpu() for i in (0, 3, 4)), (x, weight, grad)))


def test_an_input_function_and_a_reference_make_an_op(here):
    def inputs(draw):
        act = draw.choice("act", [torch.sin, torch.cos])
        return {"x": draw.tensor("x", (draw.size("n"),)), "act": act}

    def apply(x, act):
        return act(x)

    small = {"shapes": [[5]], "dtypes": ["fp32"], "modes": ["eager"], "sizes": {"act": torch.cos}}
    [check] = assert_ok(apply, inputs=inputs, reference=apply, **small).checks

    assert (check.case.dims, check.case.scalars) == ({"n": 5}, {"act": "cos"})


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"inputs": lambda draw: 1 / 0}, r"raised ZeroDivisionError.*test_assert_ok.py:\d+"),
        ({"inputs": {"x": "... N"}}, "`inputs` takes a function or an entry, not dict"),
        ({"env": {"FAST": "1"}}, "before the kernel's import"),
    ],
)
def test_bad_input_is_no_failed_assertion(here, given, words):
    with pytest.raises(ValueError, match=words):
        assert_ok(references.softmax, "softmax", **given)
