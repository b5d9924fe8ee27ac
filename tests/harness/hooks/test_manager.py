"""Patches come off whole, and one whose target has moved says so."""

import pytest
import torch
import triton
import triton.language as tl
from triton.compiler import code_generator
from triton.runtime import interpreter, jit

from kvet.testing import bounds
from kvet_workers.harness import checking, places
from kvet_workers.harness.hooks import errors
from kvet_workers.harness.hooks.patching import MissingTarget, added, patched
from kvet_workers.harness.interpreter.execution import launches_so_far

OWNERS = [
    *(interpreter, interpreter.interpreter_builder, interpreter.InterpretedFunction),
    *(jit.JITFunction, jit.KernelInterface, tl.block_type, torch.Tensor, torch.device),
]


@triton.jit
def one(X):
    tl.store(X, 1.0)


def attributes():
    """But for the grid, which Triton's builder keeps from launch to launch."""
    return [{n: v for n, v in vars(owner).items() if "grid_" not in n} for owner in OWNERS]


def test_a_missing_attribute_is_named_unless_it_is_added():
    with pytest.raises(MissingTarget, match=rf"`JITFunction.moved`.* Triton {triton.__version__}"):
        patched(jit.JITFunction, run=None, moved=None)

    with added(jit.JITFunction, moved=1):
        assert jit.JITFunction.moved == 1
    assert not hasattr(jit.JITFunction, "moved")


def test_a_target_that_has_moved_stops_the_start_and_leaves_no_patch(monkeypatch):
    monkeypatch.delattr(interpreter, "FunctionRewriter")
    before = attributes()

    with (
        pytest.raises(MissingTarget, match=r"interpreter\.FunctionRewriter"),
        checking.prepared("cpu"),
    ):
        pass

    assert attributes() == before


def test_a_target_that_a_launch_misses_is_not_the_candidate_s_doing(monkeypatch):
    monkeypatch.delattr(code_generator, "JITCallable")

    with (
        places.in_authors_process(),
        checking.prepared("cpu"),
        pytest.raises(MissingTarget, match=r"code_generator\.JITCallable") as raised,
    ):
        one[(1,)](torch.zeros(1))

    assert errors.is_the_guard_s_own(raised.value)


def test_each_start_has_its_own_state_and_leaves_none(monkeypatch):
    monkeypatch.setattr(checking, "device_here", lambda: "cpu")
    before = attributes()

    with bounds():
        one[(1,)](torch.zeros(1))
        with checking.prepared("cpu"):
            assert launches_so_far() == 0
        assert launches_so_far() == 1

    assert (launches_so_far(), attributes()) == (0, before)
