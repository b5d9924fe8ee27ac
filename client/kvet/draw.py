"""The type of an input function's argument, for annotations. It loads no torch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:
    import torch

Value = TypeVar("Value")


class Draw(Protocol):
    """Each draw is a named choice of the case, which kernelvet varies, shrinks and stores."""

    dtype: torch.dtype
    device: torch.device
    generator: torch.Generator  # seeded, on the CPU

    def size(self, name: str, min: int = 1, max: int | None = None, multiple_of: int = 1) -> int:
        """An int. A suite supplies ragged, tiny, wide and huge ones within the bounds."""

    def choice(self, name: str, values: Iterable[Value]) -> Value:
        """One of `values`. The first is the usual one."""

    def tensor(
        self,
        name: str,
        shape: Sequence[int] | int,
        dtype: torch.dtype | None = None,
        grad: bool = True,
    ) -> torch.Tensor:
        """Floats on the device, in the case's dtype, layout and kind of values."""

    def integers(
        self,
        name: str,
        shape: Sequence[int] | int,
        *,
        low: int = 0,
        high: int,
        unique: bool = False,
        dtype: torch.dtype = ...,
    ) -> torch.Tensor:
        """From `low` up to but not including `high`, by default as int64."""
