"""`assert_ok` takes nothing from an earlier check, and spoils nothing of its caller's."""

import shutil
import time
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from torch._inductor.codecache import CacheBase

from kvet.testing import assert_ok

SMALL = {"shapes": ["4x8"], "dtypes": ["fp32"]}


def softmax(x):
    return x.softmax(-1)


def test_each_bench_times_and_judges_its_own_kernel(here):
    def slow(x):
        time.sleep(0.02)
        return softmax(x)

    assert_ok(softmax, "softmax", modes="bench", device="cpu", **SMALL)
    [check] = assert_ok(slow, "softmax", modes="bench", device="cpu", **SMALL).checks

    assert check.timings[0].low_us >= 20_000
    with pytest.raises(AssertionError, match="wrong_output"):
        assert_ok(lambda x: x * 2, "softmax", modes="bench", device="cpu", **SMALL)


@pytest.mark.slow
def test_what_the_caller_compiled_stays_compiled(here):
    graphs, x = [], torch.ones(3)
    own = torch.compile(lambda x: x + 1, backend=lambda graph, _: graphs.append(graph) or graph)
    own(x)

    jobs = [assert_ok(softmax, "softmax", modes="dynamo", **SMALL) for _ in range(2)]
    own(x)

    assert len(graphs) == 1
    assert [job.checks[0].notes for job in jobs] == [["compilations: 2 in 6 calls"]] * 2


@pytest.mark.slow
def test_inductor_blames_no_right_kernel_and_sees_an_edited_backward(here):
    @torch.library.custom_op("edited::times", mutates_args=())
    def times(x: torch.Tensor, factor: int) -> torch.Tensor:
        return x * factor

    def check(slope):
        times.register_autograd(lambda _, dy: (times(dy, slope), None))
        op = {"inputs": {"x": "M N"}, "dims": {"M": 4, "N": 8}}
        assert_ok(lambda x: times(x, 2), op, reference=lambda x: x * 2, modes="inductor", **SMALL)

    times.register_fake(lambda x, _: torch.empty_like(x))
    CacheBase.get_system.cache_clear()  # as in a fresh process, which would ask the stand-in card

    check(slope=2)
    with pytest.raises(AssertionError, match="wrong_gradient"):
        check(slope=3)


@triton.jit
def double_rows(X, Y, N, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0), tl.arange(0, BLOCK)
    tl.store(Y + row * 8 + cols, 2 * tl.load(X + row * N + cols, cols < N), cols < N)


def test_shrinking_runs_no_case_on_which_the_kernel_would_overrun_the_caller_s_heap():
    beyond = []

    def doubled(x):
        y, rest = torch.zeros(x.numel() + 64).split([x.numel(), 64])
        beyond.append(rest)
        double_rows[(len(x),)](x, y, x.shape[1], 16)
        return y.view(x.shape)

    op, case = {"inputs": {"x": "M N"}}, {"shapes": ["4x16"], "dtypes": ["fp32"]}
    with pytest.raises(AssertionError, match="wrong_output"):
        assert_ok(doubled, op, reference=lambda x: 2 * x, modes="eager", device="cpu", **case)

    assert not any(rest.any() for rest in beyond)


def test_an_error_in_a_file_whose_name_cannot_be_one_is_the_kernel_s(here, tmp_path):
    def raising(x):
        raise ValueError("bad") from SyntaxError("bad", (f"{tmp_path}/a\0b.py", 1, 1, "x"))

    raising.__code__ = raising.__code__.replace(co_filename=f"{tmp_path}/a\0b.py")

    with pytest.raises(AssertionError, match="ValueError: bad"):
        assert_ok(lambda x: raising(x), "softmax", modes="eager", **SMALL)


def test_an_error_while_the_compile_cache_s_disk_is_full_is_not_the_kernel_s(here, monkeypatch):
    def compiling(x):
        Path("/dev/full").write_text("binary")

    full = shutil.disk_usage("/")._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)

    with pytest.raises(Exception, match="compile cache's disk is full") as raised:
        assert_ok(compiling, "softmax", modes="eager", **SMALL)

    assert "No space" not in str(raised.value)
