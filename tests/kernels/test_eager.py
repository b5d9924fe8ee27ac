"""A call skips the dispatcher only if nobody would see it there."""

from contextlib import nullcontext
from functools import partial
from unittest import mock

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from kvet_kernels import add_rms_norm, ops, residual_ops, rms_norm
from tests.kernels.oracle import assert_right, differentiate, make_inputs
from tests.kernels.test_rms_norm import SHAPE, on_each_device


def added(x, weight, eps=1e-6):
    y, total = add_rms_norm(x, x, weight, eps)
    return y + total


on_each_op = pytest.mark.parametrize(
    ("function", "module"), [(rms_norm, ops), (added, residual_ops)], ids=["plain", "added"]
)


class FunctionMode(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return func(*args, **(kwargs or {}))


class DispatchMode(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen.append(func)
        return func(*args, **(kwargs or {}))


class Subclass(torch.Tensor):
    pass


def calls_the_op(module, work):
    with mock.patch.object(module, "forward_op", wraps=module.forward_op) as op:
        work()
    return op.called


@on_each_device
@on_each_op
@pytest.mark.parametrize("context", [nullcontext, torch.no_grad, torch.inference_mode])
def test_an_unwatched_call_skips_the_op(device, function, module, context):
    x, weight, _ = make_inputs(SHAPE, device=device)
    weight = torch.nn.Parameter(weight)
    with context(), torch.autocast(device):
        assert not calls_the_op(module, partial(function, x + 1, weight))
        assert function(x, weight).requires_grad == (context is nullcontext)


@on_each_op
@pytest.mark.parametrize(
    "watcher",
    [
        FunctionMode,
        DispatchMode,
        torch.autograd.profiler.profile,
        torch.autograd.forward_ad.dual_level,
    ],
)
def test_a_watcher_gets_the_op(function, module, watcher):
    x, weight, _ = make_inputs((2, 8))
    with watcher():
        assert calls_the_op(module, partial(function, x, weight))


@on_each_op
@pytest.mark.parametrize("tracer", [make_fx, torch.func.functionalize])
def test_a_tracer_gets_the_op(function, module, tracer):
    x, weight, _ = make_inputs((2, 8))
    assert calls_the_op(module, partial(tracer(lambda x, w: function(x, w)), x, weight))


@on_each_op
@pytest.mark.parametrize("make", [lambda t: t.as_subclass(Subclass), torch._neg_view])
def test_an_unusual_tensor_gets_the_op(function, module, make):
    x, weight, _ = make_inputs((2, 8))
    assert calls_the_op(module, partial(function, make(x), weight))
    assert calls_the_op(module, partial(function, x, make(weight)))


@on_each_op
def test_a_watcher_that_comes_after_forward_gets_the_backward_op(function, module):
    x, weight, dy = make_inputs((2, 8))
    y = function(x.requires_grad_(), weight)
    with DispatchMode() as mode:
        y.backward(dy)
    assert module.backward_op in mode.seen


@on_each_device
@on_each_op
def test_both_ways_give_the_same_bits(device, function, module):
    inputs = make_inputs(SHAPE, device=device)
    with DispatchMode() as mode:
        dispatched = differentiate(function, *inputs)
    assert {module.forward_op, module.backward_op} <= {*mode.seen}
    assert all(map(torch.equal, dispatched, differentiate(function, *inputs)))


def test_checkpointing():
    checkpointed = partial(torch.utils.checkpoint.checkpoint, rms_norm, use_reentrant=False)
    assert_right(*make_inputs(SHAPE), function=checkpointed)
