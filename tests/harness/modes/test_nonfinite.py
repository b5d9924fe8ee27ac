"""Non-finite values fail a kernel where its op supplies them, and otherwise warn."""

import pytest
import torch
import triton
import triton.language as tl
from pydantic import ValidationError

from kvet.testing import assert_ok
from kvet_schemas.features import features_of
from kvet_schemas.jobs import Check
from kvet_schemas.ops import OpSpec, TensorSpec
from kvet_schemas.requests import JobRequest
from kvet_workers.engine import outcomes, plan
from kvet_workers.harness.inputs import nonfinite
from kvet_workers.protocol import Result
from tests.here import failure, table

ONE_CASE = {"shapes": ["5x64"], "dtypes": ["fp32"]}


def logsumexp(x):
    return x.logsumexp(-1)


def in_blocks(x, guarded=False):
    top, total = x.new_full(x.shape[:1], -torch.inf), x.new_zeros(x.shape[:1])
    for block in x.split(16, -1):
        new = top.maximum(block.amax(-1)).detach()
        base = new.masked_fill(new == -torch.inf, 0) if guarded else new
        top, total = new, total * (top - base).exp() + (block - base[:, None]).exp().sum(-1)
    return top + total.log()


@triton.jit
def head_sum(X, LENGTHS, Y, N, MASKED: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, 64)
    used = at < tl.load(LENGTHS + row)
    x = tl.load(X + row * N + at, used if MASKED else at < N, other=0.0)
    tl.store(Y + row, tl.sum(x * used))


def heads(draw):
    lengths = draw.integers("lengths", 4, high=40)
    return {"x": draw.tensor("x", (4, 50), grad=False), "lengths": lengths}


def heads_reference(x, lengths):
    return torch.stack([row[:length].sum() for row, length in zip(x, lengths, strict=True)])


@pytest.mark.parametrize("special", [-torch.inf, "-inf", "-Infinity"])
def test_an_infinity_is_read_as_people_write_it(special):
    assert TensorSpec(shape="N", special=special).special == "-inf"


def test_a_special_infinity_fails_a_kernel_that_a_run_of_them_breaks(device):
    op = table(x={"shape": "M N", "special": -torch.inf})
    job = {"reference": logsumexp, "modes": ["eager"], "device": device, **ONE_CASE}

    assert "it is nan" in failure(in_blocks, op, **job)
    assert_ok(in_blocks, op, args={"guarded": True}, **job)


def test_the_same_kernel_only_gets_a_warning_where_we_add_them(device):
    job = {"reference": logsumexp, "modes": ["nonfinite"], "device": device, **ONE_CASE}

    (finding,) = assert_ok(in_blocks, table(x="M N"), **job).findings

    assert (finding.kind, finding.severity) == ("wrong_output", "warning")
    assert "`x` holds -inf" in finding.message and "special = -inf" in finding.hint
    assert not assert_ok(in_blocks, table(x="M N"), args={"guarded": True}, **job).findings


def test_standard_has_a_run_longer_than_a_usual_block():
    def wide_blocks(x):
        top = x[:, :4096].amax(-1, keepdim=True).detach()
        top = top.where(top.isinf() & (x.shape[1] > 4096), x.amax(-1, keepdim=True).detach())
        return (x - top).exp().sum(-1).log() + top[:, 0]

    job = assert_ok(
        wide_blocks, table(x="M N"), reference=logsumexp, suite="standard", modes=["nonfinite"]
    )

    assert [finding.case.shape for finding in job.findings] == [[4, 8193]]


def test_nothing_is_asked_where_the_reference_gives_nan():
    def silu(x):
        return (x * x.sigmoid()).nan_to_num(7, 7, 7)

    def reference(x):
        return x / (1 + (-x).exp()) + 0 * x

    job = assert_ok(silu, table(x="M N"), reference=reference, modes=["nonfinite"], **ONE_CASE)

    assert not job.findings


def test_wrong_numbers_on_plain_values_fail_in_this_mode_too():
    report = failure(lambda x: x * 2, "softmax", modes=["nonfinite"], **ONE_CASE)

    assert "error: wrong_output" in report


@pytest.mark.parametrize("masked", [False, True])
def test_nan_where_the_reference_does_not_read_warns_at_the_load(device, masked):
    def launch(x, lengths):
        y = x.new_empty(4)
        head_sum[(4,)](x, lengths, y, 50, masked)
        return y

    job = assert_ok(
        launch, inputs=heads, reference=heads_reference, modes=["nonfinite"], dtypes=["fp32"],
        intent={"layouts": []}, device=device,
    )  # fmt: skip

    told = [
        (f.severity, f.location.source[:11], "does not read" in f.message) for f in job.findings
    ]
    assert told == ([] if masked else [("warning", "x = tl.load", True)])


def test_an_element_that_is_only_compared_is_not_taken_for_unread():
    def reference(x):
        return x.where(x > 0, 0)

    job = assert_ok(
        lambda x: x.relu(), table(x="M N"), reference=reference, modes=["nonfinite"], **ONE_CASE
    )

    assert not [finding for finding in job.findings if "does not read" in finding.message]


def test_a_crash_on_added_values_is_a_warning():
    request = JobRequest()
    crash = Result(findings=[{"kind": "crash", "mode": "any", "message": "SIGSEGV"}])

    def checked(mode) -> Check:
        task = plan.Task(mode, plan.first_example(request), named=False, heavy=False)
        return outcomes.check_of(request, task, crash)

    assert (checked("nonfinite").outcome, checked("eager").outcome) == ("skipped", "failed")


@pytest.mark.parametrize("shape", [(), (1,), (2,), (7, 1), (7, 2), (2, 5, 300), (0, 4), (4, 0)])
def test_no_row_is_filled(shape):
    places = nonfinite.places(torch.empty(shape), torch.Generator().manual_seed(0))

    assert places.shape == shape
    assert not places.numel() or not places.all(-1).any()


def test_a_non_finite_special_is_stored_as_text_and_needs_a_new_worker():
    spec = OpSpec(**table(x={"shape": "N", "special": float("nan")}))
    request = JobRequest(op=spec, candidate={"entry": "a:b"})

    assert JobRequest.model_validate_json(request.model_dump_json()).spec == spec
    assert features_of(request) == ["special nan"]


@pytest.mark.parametrize("special", [0.5, "minus one", [1], 2**63, 10**400])
def test_any_other_special_is_refused(special):
    with pytest.raises(ValidationError, match=r"a whole number up to 2\^62, or -inf, inf or nan"):
        TensorSpec(shape="N", special=special)


def test_an_integer_input_takes_no_infinity():
    with pytest.raises(ValidationError, match="the integer input 'x' cannot hold -inf"):
        OpSpec(**table(x={"shape": "N", "dtype": "int64", "high": 4, "special": "-inf"}))


def test_a_kernel_may_refuse_non_finite_inputs():
    def careful(x):
        if not x.isfinite().all():
            raise ValueError("x must be finite")
        return logsumexp(x)

    job = assert_ok(careful, table(x="M N"), reference=logsumexp, modes=["nonfinite"], **ONE_CASE)

    assert not job.findings


def test_what_one_draw_of_a_random_reference_drops_is_not_taken_for_unread():
    def reference(x):
        return x.where(torch.rand(x.shape, generator=torch.manual_seed(0)) < 0.5, 0)

    def own(x):
        return x * (torch.rand_like(x) < 0.5)

    job = assert_ok(own, table(x="M N"), reference=reference, modes=["nonfinite"], **ONE_CASE)

    assert not job.findings
