"""A pass says how much it proved, and there is none where nothing was."""

import pytest
import torch

from kvet.reports.terminal import job_as_text
from kvet.testing import assert_ok
from kvet_schemas.reports import markdown
from kvet_schemas.reports.results import Result


def checked(candidate, reference, dtype="bfloat16"):
    return assert_ok(
        candidate,
        inputs=lambda draw: {"x": draw.tensor("x", (4, 64))},
        reference=reference,
        cases=[{"dtype": dtype}],
        modes=["eager"],
    )


def chaotic(x):
    return (x.float() * 1000.5 + 0.25).cos().to(x.dtype)


@pytest.mark.parametrize(
    ("candidate", "reference", "words"),
    [
        (lambda x: x * 2, lambda x: (-1 - x * x).sqrt(), "nothing but NaN"),
        (lambda x: (x * 2, x), lambda x: (x * 2, x * torch.nan), "gives only NaN"),
        (lambda x: x[:0] * 3, lambda x: x[:0] * 2, "gives no elements"),
        (lambda x: x * 0, chaotic, "the output was judged on no case in bfloat16: .* zeros pass"),
    ],
    ids=["all NaN", "one NaN", "no elements", "within the allowance"],
)
def test_nothing_to_compare_is_no_pass(candidate, reference, words):
    with pytest.raises((AssertionError, ValueError), match=words):
        checked(candidate, reference)


def test_zeros_and_empty_tensors_may_be_right():
    def op(x):
        return x * 2, x.detach() * 0, x.new_empty(0)

    assert checked(op, op).verdict == "pass"
    assert checked(chaotic, chaotic, "float32").verdict == "pass"


def test_a_pass_gives_its_error_beside_pytorch_s():
    job = checked(lambda x: x / 3 * (1 + 2.0**-22), lambda x: x / 3, "float32")

    output, gradient = job.checks[0].accuracy
    assert gradient.tensor == "the gradient of `x`"
    assert output.error == pytest.approx(2.0**-22, rel=0.2)
    assert 2.0**-27 < output.pytorch_error < 2.0**-24
    for report in (job_as_text(job), markdown.render([Result(job)])):
        assert f"{output.error:.1e} ({output.pytorch_error:.1e})" in report
