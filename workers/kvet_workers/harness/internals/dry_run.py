"""Runs host code on tensors without data, as a tracer does, with Triton's launches left out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from kvet_workers.harness.internals.launches import intercepting


@contextmanager
def without_data(tensors: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    fakes: list[Tensor] = [mode.from_tensor(tensor, static_shapes=True) for tensor in tensors]
    with intercepting(lambda launch: None), mode:
        yield fakes
