"""A launch goes past Triton only where that changes nothing."""

from contextlib import contextmanager
from functools import wraps
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import triton
from triton import knobs
from triton.runtime.jit import JITFunction, KernelInterface

from kvet_kernels import launch
from tests.kernels.oracle import assert_right, make_inputs
from tests.kernels.test_rms_norm import LAYOUTS, SHAPE

STREAM = 77
ALIGNED = torch.ones(8)


@JITFunction
def kernel(X, ABSENT, N):
    pass


@pytest.fixture
def binary(monkeypatch):
    """Stands in for a compiled kernel on device 0."""
    driver = SimpleNamespace(get_current_device=lambda: 0, get_current_stream=lambda _: STREAM)
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(launch, "_current_device", lambda: 0)
    return mock.Mock(function="function", packed_metadata="metadata")


def launched(binary, tensor=ALIGNED):
    made = launch.Launch(kernel, 3, 8)
    made.remember(binary, (tensor, None))
    return made


def wrapped(owner, name):
    original = getattr(owner, name)
    return mock.patch.object(owner, name, wraps(original)(lambda *a, **k: original(*a, **k)))


@contextmanager
def chained(hooks):
    hooks.add(print)
    try:
        yield
    finally:
        hooks.remove(print)


HOOKS = {
    "run": lambda: wrapped(JITFunction, "run"),
    "one kernel's run": lambda: mock.patch.object(kernel, "run"),
    "grid": lambda: wrapped(KernelInterface, "__getitem__"),
    "pre_run": lambda: mock.patch.object(kernel, "pre_run_hooks", [print]),
    "enter": lambda: chained(knobs.runtime.launch_enter_hook),
    "exit": lambda: chained(knobs.runtime.launch_exit_hook),
    "assigned": lambda: mock.patch.object(knobs.runtime, "launch_enter_hook", print),
    "debug": lambda: mock.patch.object(knobs.runtime, "debug", True),
    "instrumented": lambda: mock.patch.object(knobs.compilation, "instrumentation_mode", "consan"),
}


def test_a_launch_is_repeated_on_new_tensors(binary):
    other = torch.ones(8)
    assert not launch.Launch(kernel, 3, 8).repeat((other, None))
    assert launched(binary).repeat((other, None))
    binary.run.assert_called_once_with(
        3, 1, 1, STREAM, "function", "metadata", None, None, None, other.data_ptr(), 0, 8
    )


@pytest.mark.parametrize("hook", HOOKS)
def test_a_hook_leaves_the_launch_to_triton(binary, hook):
    before = launched(binary)
    with HOOKS[hook]():
        assert not before.repeat((ALIGNED, None))
        during = launched(binary)
    assert not during.repeat((ALIGNED, None))
    assert before.repeat((ALIGNED, None))


def test_a_binary_serves_only_its_own_alignment_and_device(binary, monkeypatch):
    assert not launched(binary).repeat((ALIGNED[1:], None))
    assert not launched(binary, ALIGNED[1:]).repeat((ALIGNED, None))
    monkeypatch.setattr(launch, "_current_device", lambda: 1)
    assert not launched(binary).repeat((ALIGNED, None))


@pytest.mark.gpu
def test_repeated_launches_are_right_on_any_stream_and_offset():
    inputs = make_inputs(SHAPE, torch.bfloat16, "cuda")
    assert_right(*inputs)
    with mock.patch.object(launch.Launch, "remember") as through_triton:
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            assert_right(*(tensor + 1 for tensor in inputs))
        assert not through_triton.called
        assert_right(*map(LAYOUTS["odd_offset"], inputs))
        assert through_triton.called
