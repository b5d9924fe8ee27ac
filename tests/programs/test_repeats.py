"""Which launches need no guard, as one like them stayed in bounds."""

import pytest
import torch
import triton
import triton.language as tl

from kvet_workers.harness.hooks import manager
from kvet_workers.harness.hooks.launches import intercepting
from kvet_workers.harness.program.repeats import Repeats


@triton.jit
def kernel(X, Y, n, scale, HOW: tl.constexpr):
    cols = tl.arange(0, 8)
    x, mask, at = tl.load(X + cols, cols < n), cols < n, Y + cols
    first = tl.load(X).to(tl.int32)
    if HOW == "sums":
        for _ in range(n):
            x += tl.where(x > 0, tl.sum(tl.load(at, mask)), scale)
            at += 0 * n + 1
    elif HOW == "address":
        at += tl.argmax(x, 0)
    elif HOW == "mask":
        mask = x > 0
    elif HOW == "float":
        at += scale.to(tl.int32)
    elif HOW == "carried":
        step = 0
        for _ in range(n):
            at += step
            step = first
    elif HOW == "count":
        for _ in range(first):
            at += 1
    elif HOW == "branch":
        if first > 0:
            tl.store(at + 9, x)
    elif HOW == "return":
        if first > 0:
            return
    elif HOW == "while":
        while first > 0:
            at += 1
            first -= 1
    elif HOW == "atomic":
        at += tl.atomic_add(Y, 1.0).to(tl.int32)
    tl.store(at, x * scale, mask)


def is_safe_after(device, first, second):
    repeats, said = Repeats(), []
    with manager.standing(device):
        for handle, call in (
            (repeats.note_clean, first),
            (lambda at: said.append(repeats.is_safe(at)), second),
        ):
            with intercepting(handle):
                call()
    return said == [True]


def launch(device, how="plain", grid=1, x=None, n=8, scale=2.0):
    x = torch.ones(8, device=device) if x is None else x
    return lambda: kernel[(grid,)](x, torch.ones(64, device=device), n, scale, how)


@pytest.mark.parametrize(
    "how", "plain sums address mask float carried count branch return while atomic".split()
)
def test_only_accesses_that_no_value_decides_are_the_same_again(here, how):
    again = launch(here, how, x=torch.zeros(8, device=here), scale=3.0)

    assert is_safe_after(here, launch(here, how), again) == (how in ("plain", "sums"))


def test_another_grid_size_or_layout_is_no_repeat(here):
    wide = torch.ones(16, device=here)
    changes = [
        {"grid": 2},
        {"n": 9},
        {"x": wide[:7]},
        {"x": wide[::2]},
        {"x": wide[:8].half()},
        {"how": "sums"},
    ]

    assert not any(is_safe_after(here, launch(here), launch(here, **each)) for each in changes)
