"""Seeds a problem's own code, and changes the values that it draws.

The draws are changed, not the inputs. So what the problem makes of them keeps its form: a
triangular matrix stays one, and probabilities still add up to one.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from kvet_workers.harness.inputs import tensors

# Each is given a draw, and whether that is uniform from 0 to 1. They write it in place.
_CHANGES: dict[str, Callable[[Tensor, bool], Tensor | None]] = {
    "signed": lambda drawn, is_uniform: drawn.mul_(2).sub_(1) if is_uniform else None,
    "negative": lambda drawn, _: drawn.abs_().neg_(),
    "large": lambda drawn, is_uniform: drawn.mul_(200).sub_(100) if is_uniform else drawn.mul_(100),
    "tiny": lambda drawn, _: drawn.mul_(1e-3),
}


@contextmanager
def seeded(seed: int, device: str) -> Iterator[None]:
    with torch.random.fork_rng([0] if device == "cuda" else []):
        random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if device == "cuda":
            torch.cuda.manual_seed(seed)
        yield


class Values(TorchDispatchMode):
    """Also fills fresh floats with `filler`, which is otherwise whatever lay there."""

    def __init__(self, kind: str | None, filler: float) -> None:
        super().__init__()
        self._change, self._filler = _CHANGES[kind] if kind else None, filler
        self.has_changed = False
        self.unwritten: dict[object, Tensor] = {}  # since it was allocated or zeroed, by memory

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **kwargs or {}), func.overloadpacket.__name__
        if name in tensors.ALLOCATIONS and result.element_size() > 1:
            tensors.storage_of(result).fill_(self._filler if result.is_floating_point() else 0)
        if name in (*tensors.ALLOCATIONS, "zeros", "zeros_like"):
            self.unwritten[tensors.memory_of(result)] = result
        elif func._schema.is_mutable and isinstance(result, Tensor):
            self.unwritten.pop(tensors.memory_of(result), None)
        # Other bounds than 0 and 1 state the range that an input may have.
        is_uniform = name in ("rand", "rand_like") or (name == "uniform_" and args[1:] in _UNIT)
        is_normal = name in ("randn", "randn_like") or (name == "normal_" and args[1:2] in _CENTRED)
        if self._change and (is_uniform or is_normal) and result.is_floating_point():
            self.has_changed |= self._change(result, is_uniform) is not None
        return result


_UNIT, _CENTRED = ((), (0,), (0, 1)), ((), (0,))
