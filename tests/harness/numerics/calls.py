"""Calls for the oracle to judge."""

import torch
import torch.nn.functional as F

from kvet_kernels import references
from kvet_workers.harness.numerics.oracle import Key, Oracle, ReferenceCall

OUTPUT = Key("output", "output")


def built_in(x, weight):
    return F.rms_norm(x, weight.shape, weight, 1e-6)


def called(function, reference, shapes, dtype, seed, scale=1.0, mean=0.0):
    """The oracle for one call, and that call's results."""
    generator = torch.Generator().manual_seed(seed)
    inputs = {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    next(iter(inputs.values())).mul_(scale).add_(mean)
    inputs = {name: tensor.to(dtype).requires_grad_() for name, tensor in inputs.items()}
    y = function(*inputs.values())
    dy = torch.randn(y.shape, generator=generator).to(dtype)
    gradients = torch.autograd.grad(y, list(inputs.values()), dy)
    results = {OUTPUT: y} | {Key("gradient", n): g for n, g in zip(inputs, gradients, strict=True)}
    question = ReferenceCall(
        lambda *tensors: (reference(*tensors),), inputs, {0: OUTPUT}, {0: dy}, [*inputs], dtype,
        axis=0, split=["x"],
    )  # fmt: skip
    return Oracle(question), results


def norm(function, shape, dtype, seed, scale=1.0):
    shapes = {"x": shape, "weight": shape[-1:]}
    return called(function, references.rms_norm, shapes, dtype, seed, scale)


def judged(function, reference, x):
    """The misses of a function that has no backward."""
    question = ReferenceCall(lambda x: (reference(x),), {"x": x}, {0: OUTPUT}, {}, [], x.dtype)
    return Oracle(question).misses({OUTPUT: function(x.float())})


def values(shape, dtype):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)
