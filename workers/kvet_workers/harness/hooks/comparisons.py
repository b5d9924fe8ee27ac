"""PyTorch's own checks compare tensors in ways that float8 has no kernels for."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from kvet_workers.harness.hooks.patching import patched


def _is_float8(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and tensor.element_size() == 1


@contextmanager
def taking_float8() -> Iterator[None]:
    with (
        patched(torch, allclose=_widened(torch.allclose)),
        patched(torch.testing, assert_close=_widened(torch.testing.assert_close)),
    ):
        yield


def _widened(compare: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **options: Any) -> Any:
        wide = tree_map_only(Tensor, lambda t: t.float() if _is_float8(t) else t, args)
        return compare(*wide, **options)

    return call
