import functools
import gc

import pytest
import torch
import triton
import triton.language as tl

from kvet.testing import assert_ok
from kvet_workers.harness.modes import leaks
from tests.here import failure, table


@triton.jit
def twice(X, Y, count):
    at = tl.arange(0, 8)
    tl.store(Y + at, 2 * tl.load(X + at, at < count), at < count)


def doubled(x):
    y = torch.empty_like(x)
    twice[(1,)](x, y, x.numel())
    return y


def job(device):
    return {
        "op": table(x="N"), "reference": lambda x: 2 * x, "shapes": ["8"], "dtypes": ["fp32"],
        "modes": ["leaks"], "device": device,
    }  # fmt: skip


def function(forward, backward=doubled):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return forward(ctx, x)

        @staticmethod
        def backward(ctx, dy):
            return backward(dy)

    return Double


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr(leaks, "MOST_STEPS", 24)


def test_a_kernel_that_keeps_nothing_passes(device):
    assert not assert_ok(function(lambda ctx, x: doubled(x)), **job(device)).findings
    assert gc.isenabled() and not gc.garbage


def test_a_buffer_that_each_backward_keeps_is_named(device):
    kept = []

    def backward(dy):
        kept.append(dy.new_zeros(100))
        return doubled(dy)

    report = failure(function(lambda ctx, x: doubled(x), backward), **job(device))

    assert "error: leak" in report and "1 tensor (400 bytes)" in report
    assert "kept.append(dy.new_zeros(100))" in report


def test_a_kept_input_is_named():
    kept = []

    def keeping(x):
        kept.append(x)
        return 2 * x

    assert "with `x`" in failure(keeping, **job("cpu"))


def test_a_cache_that_fills_up_is_no_leak():
    @functools.lru_cache(16)
    def scale(x):
        return torch.full_like(x, 2)

    assert not assert_ok(lambda x: x * scale(x), **job("cpu")).findings


def test_an_output_kept_on_ctx_is_a_cycle(device):
    def forward(ctx, x):
        ctx.y = doubled(x)
        return ctx.y

    (finding,) = assert_ok(function(forward), **job(device)).findings

    assert (finding.kind, finding.severity) == ("leak", "warning")
    assert finding.location.source == "y = torch.empty_like(x)"


def test_so_is_one_among_plain_objects():
    def tangled(x):
        state = {"scratch": x.new_zeros(4)}
        state["self"] = state
        return 2 * x

    (finding,) = assert_ok(tangled, **job("cpu")).findings

    assert finding.severity == "warning" and "new_zeros" in finding.location.source


def test_a_cache_of_the_largest_usual_size_is_no_leak(monkeypatch):
    monkeypatch.undo()  # of the few steps
    scale = functools.lru_cache(256)(lambda x: torch.full_like(x, 2))

    assert not assert_ok(lambda x: x * scale(x), **job("cpu")).findings


def test_a_cycle_in_a_library_s_closure_is_not_the_kernel_s():
    library = {}
    exec("def walk(tensor):\n    def visit(): return visit, tensor", library)

    def twice_and_walked(x):
        library["walk"](y := 2 * x)
        return y

    assert not assert_ok(twice_and_walked, **job("cpu")).findings
