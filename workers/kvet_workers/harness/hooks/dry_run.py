"""Runs host code on tensors without data, as a tracer does, with Triton's launches left out."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_map_only

from kvet_workers.harness.hooks.launches import intercepting


@contextmanager
def without_data(tree: Any) -> Iterator[Any]:
    """Yields `tree` with a fake in place of each tensor."""
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    fakes = tree_map_only(Tensor, lambda real: mode.from_tensor(real, static_shapes=True), tree)
    with intercepting(lambda launch: None), mode:
        yield fakes
