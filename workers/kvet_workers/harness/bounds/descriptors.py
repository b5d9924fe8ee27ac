"""Tensor descriptors as plain pointers and masks, so that the guard on a GPU can see each lane.

A descriptor's shape may reach outside its tensor, as a ragged one's does on purpose. Only an access
to such an element is a fault.
"""

from collections.abc import Sequence
from typing import Any

import triton.language as tl

from kvet_workers.harness.bounds import block_pointers


class DescriptorType(tl.core.base_type):  # type: ignore[misc]
    """Flattens to the base, int32 shape and int64 strides, so loops and helpers can carry it."""

    def __init__(self, base: Any, block: Sequence[int], padding: str) -> None:
        self.base, self.block, self.padding = base, list(block), padding
        self.block_type = tl.block_type(base.element_ty, self.block)
        self.parts = [base, *[tl.int32] * len(block), *[tl.int64] * len(block)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DescriptorType) and self.mangle() == other.mangle()

    def mangle(self) -> str:
        return f"TD{self.base.mangle()}{self.block_type.mangle()}{self.padding}"

    def _flatten_ir_types(self, builder: Any, out: list[Any]) -> None:
        out += [part.to_ir(builder) for part in self.parts]

    def _unflatten_ir(self, handles: list[Any], cursor: int) -> tuple[Any, int]:
        end = cursor + len(self.parts)
        parts = [tl.tensor(*pair) for pair in zip(handles[cursor:end], self.parts, strict=True)]
        return Descriptor(parts, self.block, self.padding), end


class Descriptor(tl.tensor_descriptor):  # type: ignore[misc]
    def __init__(self, parts: list[Any], block: Sequence[int], padding: str) -> None:
        self.parts, self.handle = parts, parts[0].handle
        self.type = DescriptorType(parts[0].type, block, padding)
        self.shape = tl.tuple(parts[1 : 1 + len(block)])
        self.strides = tl.tuple(parts[1 + len(block) :])

    def _flatten_ir(self, handles: list[Any]) -> None:
        handles += [part.handle for part in self.parts]

    def tile(self, semantic: Any, offsets: Any) -> tuple[Any, Any]:
        """Each lane's pointer, and whether the descriptor's shape holds it."""
        pairs = zip(block_pointers.int64(semantic, offsets), self.type.block, strict=True)
        return self._lanes(semantic, [block_pointers.run_of(semantic, *pair) for pair in pairs])

    def rows(self, semantic: Any, rows: Any, column: Any) -> tuple[Any, Any]:
        """As `tile`, for a gather or a scatter."""
        rows, column = block_pointers.int64(semantic, [rows, column])
        columns = block_pointers.run_of(semantic, column, self.type.block[1])
        return self._lanes(semantic, [rows, columns])

    def filling(self, semantic: Any) -> Any:
        """What is read outside the shape."""
        return semantic.to_tensor(float("nan") if self.type.padding == "nan" else 0.0)

    def _lanes(self, semantic: Any, indices: list[Any]) -> tuple[Any, Any]:
        lengths = dict(enumerate(self.shape))
        return block_pointers.lanes(semantic, self.parts[0], indices, [*self.strides], lengths)


def make(
    semantic: Any, base: Any, shape: Any, strides: Any, block: Any, padding: Any = "zero"
) -> Descriptor:
    shape = [semantic.cast(size, tl.int32) for size in block_pointers.int64(semantic, shape)]
    parts = [base, *shape, *block_pointers.int64(semantic, strides)]
    return Descriptor(parts, block_pointers.listed(block), tl.core._unwrap_if_constexpr(padding))
