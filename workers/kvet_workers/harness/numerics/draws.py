"""Sees the random numbers that PyTorch code draws, and can choose them."""

import zlib
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_UNIFORM = {"rand", "rand_like", "uniform"}
_INTEGERS = {"randint", "randint_like", "randperm", "random"}
_MASKS = {"bernoulli", "native_dropout"}


class Draws(TorchDispatchMode):
    """`uniform` holds the numbers in [0, 1) that a mask, or a uniform draw, is to be made from.

    With `seed`, each draw follows from that, whatever generator or seed the code has of its own.
    """

    def __init__(self, uniform: Tensor | None = None, seed: int | None = None) -> None:
        super().__init__()
        self._uniform, self._seed = uniform, seed
        self.shapes: list[torch.Size] = []  # of each draw
        self.can_choose = True  # all of them
        self.are_integers = True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in getattr(func, "tags", ()):
            return func(*args, **kwargs)
        named = {argument.name: argument.default_value for argument in func._schema.arguments}
        named |= dict(zip(named, args, strict=False)) | kwargs
        if _is_switched_off(named):
            return func(*args, **kwargs)
        if self._seed is not None:
            torch.manual_seed(zlib.crc32(f"{self._seed} {len(self.shapes)}".encode()))
            args, kwargs = tree_map_only(torch.Generator, lambda _: None, (args, kwargs))
        result = func(*args, **kwargs)
        name, drawn = func.overloadpacket.__name__.removesuffix("_"), tree_leaves(result)[0]
        self.shapes.append(drawn.shape)
        self.can_choose &= name in _UNIFORM | _MASKS
        self.are_integers &= name in _INTEGERS
        if self._uniform is None or not self.can_choose:
            return result
        uniform = self._uniform.to(drawn.device).reshape(drawn.shape)
        if name == "native_dropout":
            kept = uniform >= named["p"]
            return named["input"] * kept / (1 - named["p"] or 1), kept
        if name == "bernoulli":
            return drawn.copy_(uniform >= 1 - named.get("p", named["self"]))
        low, high = named.get("from", 0), named.get("to", 1)
        return drawn.copy_(uniform if (low, high) == (0, 1) else low + (high - low) * uniform)


def _is_switched_off(named: dict[str, Any]) -> bool:
    """Attention and its like count as random ops even with no dropout."""
    switches = ("dropout_p", "dropout", "train", "training")
    return any(named.get(switch) in (0, False) for switch in switches)
