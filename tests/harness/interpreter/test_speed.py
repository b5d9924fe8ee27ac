"""The interpreter's shortcuts change no result, and hide no operation from the builder."""

import pytest
import torch
import triton
import triton.language as tl
from triton.runtime.interpreter import interpreter_builder as builder

from kvet_workers.harness import checking
from kvet_workers.harness.hooks import manager
from kvet_workers.harness.hooks.autotuning import Tuning
from kvet_workers.harness.hooks.launches import intercepting
from kvet_workers.harness.hooks.patching import patched
from kvet_workers.harness.interpreter import replay, speed

pytestmark = pytest.mark.filterwarnings("ignore:tl.make_block_ptr is deprecated")


@triton.jit
def medley(X, Y, n):
    at = tl.arange(0, 8)
    square = at[:, None] * 8 + at[None, :]
    for i in range(2):
        x = tl.load(X + square, square < n, other=-1.5)
        block = tl.make_block_ptr(X, (7, 8), (8, 1), (i, 0), (8, 8), (1, 0))
        shifted = tl.load(block, boundary_check=(0,), padding_option="zero")
        y = tl.where(x > shifted, x * 0.3, x / 3) + tl.sort(x, 1) - (at % 3 - i)[:, None]
        y += tl.trans(x).to(tl.float32) + tl.load(X + 64 + n, i > 1, other=0)
        y += (square >> 2 ^ at).to(tl.int64) + tl.xor_sum(square * n, 0) + tl.sum(x, 1)[None, :]
        tl.store(Y + 64 * i + square, y)


def medley_of(x):
    y = torch.empty(128)
    with checking.prepared("cpu"):
        medley[(1,)](x, y, 61)
    return y


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_results_are_those_without_any_shortcut(dtype, monkeypatch):
    x = torch.randn(64, generator=torch.Generator().manual_seed(0)).to(dtype)
    fast = medley_of(x)
    others = [patches for patches in manager._WITHOUT_A_GPU if patches is not speed.hastened]
    monkeypatch.setattr(manager, "_WITHOUT_A_GPU", others)
    monkeypatch.setattr(replay, "_script", lambda *_: None)

    assert torch.equal(fast, medley_of(x))


def test_types_are_worked_out_once_and_the_builder_sees_every_operation(monkeypatch):
    scripts, loads, script, load = [], [], replay._script, builder.create_masked_load
    monkeypatch.setattr(replay, "_script", lambda *a: scripts.append(script(*a)) or scripts[-1])

    with checking.prepared("cpu"):
        medley[(1,)](torch.zeros(64), torch.zeros(128), 61)
        known = len(scripts)
        with patched(builder, create_masked_load=lambda *args: loads.append(args) or load(*args)):
            medley[(3,)](torch.ones(64), torch.zeros(128), 50)

    assert len(scripts) == known and all(scripts)
    assert len(loads) == 3 * 2 * 3
    assert all(other is not None for _, _, other, *_ in loads)  # a lone zero too


def test_constants_that_python_calls_equal_are_told_apart():
    forms = [
        replay._form([value], []) for value in (0, False, 0.0, -0.0, (0,), [0], tl.constexpr(0))
    ]

    assert len(set(forms)) == len(forms)


def marking(X, BLOCK: tl.constexpr):
    tl.store(X, BLOCK)


@pytest.mark.parametrize(
    ("heuristic", "launched"),
    [(None, [(8, 1), (16, 1), (8, 1)]), (len, [(8, 1), (8, 2), (16, 1), (16, 2), (8, 1)])],
)
def test_tuning_runs_once_what_differs_only_in_options_that_nothing_reads(heuristic, launched):
    configs = [triton.Config({"BLOCK": b}, num_warps=w) for b in (8, 16) for w in (1, 2)]
    seen = []

    def note(launch):
        seen.append((launch.kwargs["BLOCK"], launch.kwargs["num_warps"]))

    with checking.prepared("cpu"), Tuning().brief("cpu"), intercepting(note):
        kernel = triton.jit(marking)
        kernel = triton.heuristics({"UNUSED": heuristic})(kernel) if heuristic else kernel
        triton.autotune(configs, [])(kernel)[(1,)](torch.zeros(1))

    assert seen == launched
