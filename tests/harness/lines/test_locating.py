"""Each kernel has one slip, on the line marked `# fault`. These tests start no job."""

import sys
import textwrap

import pytest

from kvet_schemas.cases import Case, complete
from kvet_schemas.ops import OpSpec
from kvet_workers.commands import Assignment, Locate
from kvet_workers.harness import checking, places
from kvet_workers.harness.candidate.subject import Subject
from kvet_workers.harness.hooks.patching import patched
from kvet_workers.harness.lines import locating
from kvet_workers.protocol import plain_case, plain_op
from tests.helpers import HEADER

SOURCE = """
from triton.language.extra import libdevice

def reference(x):
    return {reference}

@triton.jit
def kernel(X, Y, N, x_stride, y_stride, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0), tl.arange(0, BLOCK)
{body}

def candidate(x):
    M, N = x.shape
    y = x.new_empty(M, N + 3)[:, :N]
    kernel[(M,)](x, y, N, x.stride(0), y.stride(0), 16)
    return y
"""
LOAD = "x = tl.load(X + row * x_stride + cols, cols < N, other=0.0)"
STORE = "tl.store(Y + row * y_stride + cols, y, cols < N)"
CENTRED = "x - x.mean(-1, keepdim=True)"


@pytest.fixture
def locate(tmp_path, request):
    def locate(source, kind="wrong_output", budget_s=20, reference=None, **case):
        file = f"slip_{abs(hash(request.node.name))}.py"
        (tmp_path / file).write_text(HEADER + textwrap.dedent(source))
        op = OpSpec(inputs={"x": "M N"}, reference=reference or f"{file}:reference")
        cases = [
            plain_case(op, complete(op, Case(**{"shape": shape, "dtype": "float32", **case})))
            for shape in ([2, 5], [3, 11])
        ]
        assignment = Assignment(plain_op(op), f"{file}:candidate", cases[1], "cpu")
        with places.in_authors_process(), patched(sys, path=[*sys.path]), checking.prepared("cpu"):
            subject = Subject(assignment, tmp_path)
            subject.load()
            return locating.locate(subject, Locate(kind, None, cases, cases[1], budget_s))

    return locate


def kernel(reference, *lines):
    return SOURCE.format(reference=reference, body=textwrap.indent("\n".join(lines), "    "))


def assert_names_the_fault(lead, certainty, *words):
    assert lead.location.source.endswith("# fault"), lead
    assert lead.certainty == certainty, lead
    assert all(word in lead.evidence for word in words), lead


@pytest.mark.parametrize(
    ("kind", "reference", "lines", "cure"),
    [
        (
            "out_of_bounds",
            "2 * x",
            ["inside = cols <= N  # fault", LOAD, "y = 2 * x", STORE.replace("cols < N", "inside")],
            "`cols < N` in place of `cols <= N`",
        ),
        (
            "uninitialized",
            "2 * x",
            [LOAD, "Y += row * x_stride  # fault", "tl.store(Y + cols, 2 * x, cols < N)"],
            "`y_stride` in place of `x_stride`",
        ),
        (
            "wrong_output",
            CENTRED,
            [LOAD, "mean = tl.sum(x) / (N - 1)  # fault", "y = x - mean", STORE],
            "`N` in place of `N - 1`",
        ),
        (
            "wrong_output",
            "x.softmax(-1)",
            [f"{LOAD}  # fault", "e = tl.exp(x)", "y = e / tl.sum(e)", STORE],
            "other=float('-inf')",
        ),
    ],
    ids=["comparison", "stride", "off by one", "padding"],
)
def test_an_edit_that_cures_names_its_line(locate, kind, reference, lines, cure):
    lead = locate(kernel(reference, *lines), kind)

    assert_names_the_fault(lead, "sure", cure, "on 2 cases")
    assert lead.launch.source.startswith("kernel[(M,)]")


@pytest.mark.parametrize(
    ("right", "slip", "cure"),
    [
        ("M, N = x.shape", "M, N = x.shape[0], min(x.shape[1], 4)  # fault", "`x.shape[1]` in"),
        ("x.stride(0), y.stride(0), 16)", "x.stride(1), y.stride(0), 16)  # fault", "`x.stride("),
    ],
    ids=["a size", "a stride"],
)
def test_a_slip_around_the_launch_is_named_there(locate, right, slip, cure):
    source = kernel("2 * x", LOAD, "y = 2 * x", STORE).replace(right, slip)
    source = source.replace("x.new_empty(M, N + 3)[:, :N]", "torch.zeros_like(x)")

    assert_names_the_fault(locate(source), "sure", cure)


@pytest.mark.parametrize(
    ("loop", "start"), [("range(0, N, BLOCK)", "at"), ("range(tl.cdiv(N, BLOCK))", "at * BLOCK")]
)
@pytest.mark.parametrize("launch", ["BLOCK", "BLOCK=min(triton.next_power_of_2(N), 4)"])
def test_a_block_that_would_spare_a_faulty_loop_is_no_cause(locate, loop, start, launch):
    source = f"""
    def reference(x):
        return x.logsumexp(-1)

    @triton.jit
    def kernel(X, Y, N, BLOCK: tl.constexpr):
        peak, total = float("-inf"), 0.0
        for at in {loop}:
            cols = {start} + tl.arange(0, BLOCK)
            x = tl.load(X + tl.program_id(0) * N + cols, cols < N, other=float("-inf"))
            peak = tl.maximum(peak, tl.max(x))
            total += tl.sum(tl.exp(x - peak))
        tl.store(Y + tl.program_id(0), tl.log(total) + peak)

    def candidate(x):
        (M, N), y = x.shape, x.new_empty(len(x))
        BLOCK = min(triton.next_power_of_2(N), 4)
        kernel[(M,)](x, y, N, {launch})
        return y
    """

    lead = locate(source, budget_s=3, shape=[8, 11])

    assert lead is None or "next_power_of_2" not in lead.evidence, lead


def test_a_cure_that_another_line_shares_is_not_sure(locate):
    lines = [LOAD, "a = x + 1", "b = a + 1", "y = b + 1", STORE]

    lead = locate(kernel("x + 2", *lines))

    assert (lead.certainty, "another line does as well" in lead.evidence) == ("likely", True)


def test_a_nan_that_never_reaches_the_result_is_passed_over(locate):
    lines = [
        LOAD,
        "harmless = tl.where(cols < N, x / x, 0.0)",
        "root = libdevice.sqrt(x)  # fault",
        "y = harmless * tl.sum(root)",
        STORE,
    ]

    lead = locate(kernel("x.abs().sqrt().sum(-1, True).expand_as(x)", *lines))

    assert_names_the_fault(lead, "likely", "sqrt(-", "gives nan")


def test_an_infinity_that_the_author_wrote_is_no_birth(locate):
    lines = [LOAD, "low = tl.where(x > 9, x, float('-inf'))", "y = low - low  # fault", STORE]

    lead = locate(kernel("x.sin()", *lines))

    assert_names_the_fault(lead, "likely", "-inf - -inf gives nan")


@pytest.mark.parametrize(
    ("reference", "lines", "case", "words"),
    [
        (
            "(x * 1000).sin()",
            [
                LOAD,
                "a = (x * 1000).to(tl.bfloat16)  # fault",
                "y = tl.sin(a.to(tl.float32))",
                STORE,
            ],
            {},
            ["float64", "cast to bf16"],
        ),
        (
            "x / x.square().sum(-1, True).sqrt()",
            [f"{LOAD}  # fault", "q = x * x", "y = x / tl.sqrt(tl.sum(q).to(tl.float32))", STORE],
            {"dtype": "float16", "inputs": {"x": {"values": "large"}}},
            [".to(tl.float32)", "precision is lost at"],
        ),
    ],
    ids=["a cast down", "a missing cast"],
)
def test_float64_shows_where_precision_is_lost(locate, reference, lines, case, words):
    assert_names_the_fault(locate(kernel(reference, *lines), **case), "sure", *words)


def test_lost_digits_of_float32_are_put_down_to_the_cancellation(locate):
    lines = [
        LOAD,
        "mean, squares = tl.sum(x) / N, tl.sum(x * x) / N",
        "variance = squares - mean * mean  # fault",
        "y = variance + 0 * x",
        STORE,
    ]
    reference = "x.var(-1, keepdim=True, correction=0).expand_as(x)"

    lead = locate(kernel(reference, *lines), inputs={"x": {"values": "distant"}})

    assert_names_the_fault(lead, "likely", "smaller than its terms")


def test_the_branch_of_the_wrong_elements_is_only_possible(locate):
    lines = [LOAD, "y = x", "if row:  # fault", "    y = tl.cos(x)", STORE]

    lead = locate(kernel("x", *lines))

    assert_names_the_fault(lead, "possible", "Every wrong element finds this condition true")


def test_a_nan_is_followed_from_forward_into_a_gradient(locate):
    source = """
    def reference(x):
        return x.abs()

    @triton.jit
    def forward(X, Y, SIGN, n):
        at = tl.arange(0, 64)
        x = tl.load(X + at, at < n, other=1.0)
        tl.store(SIGN + at, x / tl.abs(x), at < n)  # fault
        tl.store(Y + at, tl.abs(x), at < n)

    @triton.jit
    def backward(DY, SIGN, DX, n):
        at = tl.arange(0, 64)
        tl.store(DX + at, tl.load(DY + at, at < n) * tl.load(SIGN + at, at < n), at < n)

    class candidate(torch.autograd.Function):
        def forward(ctx, x):
            y, ctx.sign = torch.empty_like(x), torch.empty_like(x)
            forward[(1,)](x, y, ctx.sign, x.numel())
            return y

        def backward(ctx, dy):
            dx = torch.empty_like(dy)
            backward[(1,)](dy, ctx.sign.clone(), dx, dy.numel())
            return dx
    """

    lead = locate(source, "wrong_gradient", inputs={"x": {"values": "zeros"}})

    assert_names_the_fault(lead, "likely", "the gradient of `x`", "0 / 0")


def test_no_line_is_named_for_a_kernel_of_another_formula(locate):
    assert locate(kernel("x.tanh()", LOAD, "y = x * x", STORE)) is None


def test_edits_that_stray_or_never_end_do_no_harm(locate):
    lines = [
        "far, count = N * 2**24, 0",
        "while count < N:",
        "    count += 1",
        "x = tl.load(X + row * x_stride + cols + (far - far), cols < N, other=0.0)",
        "y = x * count",
        STORE,
    ]

    assert locate(kernel("x.tanh()", *lines)) is None


def test_nothing_is_named_once_the_time_is_spent(locate):
    lines = [LOAD, "y = x + 1  # fault", STORE]

    assert locate(kernel("x", *lines), budget_s=0) is None


def test_with_no_reference_its_own_results_in_the_usual_layout_tell_the_cure(locate):
    body = textwrap.indent("\n".join([LOAD, "y = 2 * x", STORE]), "    ")
    source = SOURCE.format(reference="x", body=body).replace("x.stride(0)", "N")

    lead = locate(source, reference="none", inputs={"x": {"layout": "transposed"}})

    assert "`x.contiguous()` in place of `x`" in lead.evidence


def test_a_view_that_keeps_its_strides_is_named_where_a_copy_at_the_launch_is_too_late(locate):
    source = kernel("2 * x", LOAD, "y = 2 * x", STORE)
    source = source.replace("    y = x.new", "    x = x.view(-1, N)  # fault\n    y = x.new")

    lead = locate(source, reference="none", inputs={"x": {"layout": "transposed"}})

    assert_names_the_fault(lead, "likely", "`x.view(-1, N).contiguous()` in place of")


ASKS_A_COPY = """
def reference(x):
    return x * x

@triton.jit
def kernel(X, Y, SLOPES, N, HAS_SLOPES: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, 16)
    inside = tl.arange(0, 16) < N
    x = tl.load(X + at, inside, other=0.0)
    tl.store(Y + at, x * x, inside)
    if HAS_SLOPES:
        tl.store(SLOPES + at, 2 * x, inside)

class candidate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        x = x.contiguous()
        y, ctx.slopes = torch.empty_like(x), torch.zeros_like(x)
        kernel[(len(x),)](x, y, ctx.slopes, x.shape[1], x.requires_grad)  # fault
        return y

    @staticmethod
    def backward(ctx, dy):
        return ctx.slopes * dy
"""


def test_a_copy_that_is_asked_whether_it_requires_a_gradient_is_named(locate):
    lead = locate(ASKS_A_COPY, "wrong_gradient", inputs={"x": {"layout": "transposed"}})

    assert_names_the_fault(lead, "sure", "`True` in place of `x.requires_grad`")
