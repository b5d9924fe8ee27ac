"""The arguments of one call, as an input source makes them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from torch import Tensor

from kvet_workers.harness.inputs import trees
from kvet_workers.harness.inputs.tensors import Tensors

if TYPE_CHECKING:
    from kvet_workers.commands import Case


@dataclass
class Arguments:
    """By keyword, in any nesting. A tensor is named by its path, and none requires a gradient."""

    tree: dict[str, Any]
    trained: list[str]  # the tensors whose gradients are judged
    buffers: list[str] = field(default_factory=list)  # a module's, which it may write
    state: list[str] = field(default_factory=list)  # all that comes from the reference's module
    scratch: list[str] = field(default_factory=list)  # tensors that a problem offers as buffers

    @cached_property
    def tensors(self) -> Tensors:
        return {trees.named(path): leaf for path, leaf in self._leaves if isinstance(leaf, Tensor)}

    @cached_property
    def holders(self) -> dict[str, str]:
        """For each tensor, the argument that it is or lies in."""
        return {trees.named(p): p[0].key for p, leaf in self._leaves if isinstance(leaf, Tensor)}

    @property
    def constants(self) -> list[str]:
        """All that is not a tensor's contents or size."""
        return [
            f"{trees.named(path)}={leaf!r}" if _is_plain(leaf) else trees.named(path)
            for path, leaf in self._leaves
        ]

    @property
    def form(self) -> list[object]:
        """All but the tensors' contents."""
        memory = [
            (t.shape, t.stride(), t.storage_offset(), t.dtype, t.untyped_storage().nbytes())
            for t in self.tensors.values()
        ]
        return [*self.constants, *memory]

    def holding(self, tensors: Sequence[Tensor]) -> dict[str, Any]:
        """The same arguments with other tensors, in new containers that a callee may change."""
        waiting = iter(tensors)

        def replaced(leaf: Any) -> Any:
            return next(waiting) if isinstance(leaf, Tensor) else leaf

        # Walking a tree is slow enough to show in the host's time of a call.
        return {
            name: trees.mapped(replaced, value) if name in self._nested else replaced(value)
            for name, value in self.tree.items()
        }

    @cached_property
    def _leaves(self) -> list[tuple[trees.Path, Any]]:
        return list(trees.leaves(self.tree))

    @cached_property
    def _nested(self) -> set[str]:
        return {path[0].key for path, _ in self._leaves if len(path) > 1}


@dataclass
class Independence:
    """Tensors whose slices along their leading `sizes` do not affect each other's results."""

    names: list[str]
    sizes: list[int]


class Source(Protocol):
    """Turns a case's choices into a call."""

    def arguments(self, case: Case, variant: int) -> Arguments:
        """Each variant has other values."""

    def independence(self, case: Case, arguments: Arguments) -> Independence | None: ...

    def dynamic_axes(self, case: Case, name: str, neighbour: Arguments | None) -> dict[int, bool]:
        """Those of a tensor that a tracer should leave open, each with whether it must."""


def _is_plain(leaf: Any) -> bool:
    return leaf is None or isinstance(leaf, (bool, int, float, str))
