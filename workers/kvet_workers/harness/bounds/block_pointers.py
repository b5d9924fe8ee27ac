"""Block pointers as plain pointers and masks, so that the guard can see each lane.

Triton 3.6 and 3.7 keep a block pointer opaque until after the front end.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import triton.language as tl


class BlockPointerType(tl.pointer_type):  # type: ignore[misc]
    """Flattens to the base, then int64 shape, strides and offsets, so loops can carry it."""

    def __init__(self, base: Any, block: Sequence[int]) -> None:
        super().__init__(tl.block_type(base.element_ty, list(block)))
        self.base, self.block = base, list(block)

    @property
    def parts(self) -> list[Any]:
        return [self.base, *[tl.int64] * (3 * len(self.block))]

    def _flatten_ir_types(self, builder: Any, out: list[Any]) -> None:
        out += [part.to_ir(builder) for part in self.parts]

    def _unflatten_ir(self, handles: list[Any], cursor: int) -> tuple[Any, int]:
        end = cursor + len(self.parts)
        parts = [tl.tensor(*pair) for pair in zip(handles[cursor:end], self.parts, strict=True)]
        return BlockPointer(parts, self.block), end


class BlockPointer(tl.tensor):  # type: ignore[misc]
    def __init__(self, parts: list[Any], block: Sequence[int]) -> None:
        super().__init__(parts[0].handle, BlockPointerType(parts[0].type, block))
        self.parts, self.block = parts, list(block)

    def _flatten_ir(self, handles: list[Any]) -> None:
        handles += [part.handle for part in self.parts]

    def lanes(self, semantic: Any, boundary_check: Any) -> tuple[Any, Any]:
        """Each lane's pointer, and the mask of the boundary check or None."""
        rank = len(self.block)
        lengths, strides, offsets = (self.parts[1 + n * rank :][:rank] for n in range(3))
        indices = [run_of(semantic, *pair) for pair in zip(offsets, self.block, strict=True)]
        checked = {axis: lengths[axis] for axis in listed(boundary_check or ())}
        return lanes(semantic, self.parts[0], indices, strides, checked)


def run_of(semantic: Any, start: Any, size: int) -> Any:
    return semantic.add(start, semantic.arange(0, size), False)


def lanes(
    semantic: Any, pointer: Any, indices: list[Any], strides: list[Any], lengths: Mapping[int, Any]
) -> tuple[Any, Any]:
    """The pointers at each axis's `indices`, and which are inside the axes that have `lengths`."""
    block, mask = [listed(index.shape)[0] for index in indices], None
    for axis, (index, stride) in enumerate(zip(indices, strides, strict=True)):
        for other in range(len(block)):
            index = index if other == axis else semantic.expand_dims(index, other)
        index = semantic.broadcast_impl_shape(index, block)
        pointer = semantic.add(pointer, semantic.mul(index, stride, False), False)
        if axis in lengths:
            inside = semantic.and_(
                semantic.greater_equal(index, 0), semantic.less_than(index, lengths[axis])
            )
            mask = inside if mask is None else semantic.and_(mask, inside)
    return pointer, mask


def make(
    semantic: Any, base: Any, shape: Any, strides: Any, offsets: Any, block: Any, _: Any
) -> Any:
    numbers = [number for group in (shape, strides, offsets) for number in int64(semantic, group)]
    return BlockPointer([base, *numbers], listed(block))


def advance(semantic: Any, pointer: BlockPointer, steps: Any) -> Any:
    rank = len(pointer.block)
    pairs = zip(pointer.parts[-rank:], int64(semantic, steps), strict=True)
    offsets = [semantic.add(offset, step, False) for offset, step in pairs]
    return BlockPointer([*pointer.parts[:-rank], *offsets], pointer.block)


def listed(values: Any) -> list[Any]:
    values = tl.core._unwrap_if_constexpr(values)
    several = isinstance(values, list | tuple | tl.tuple)
    return [tl.core._unwrap_if_constexpr(value) for value in (values if several else [values])]


def int64(semantic: Any, values: Any) -> list[Any]:
    return [semantic.cast(semantic.to_tensor(value), tl.int64) for value in listed(values)]
