"""Follows marks on single elements through a run: from operation to operation, and through memory.

An element's marks are the bits of a Python integer, so there may be any number of them.
"""

from collections.abc import Hashable
from functools import reduce
from typing import Generic, TypeVar

import numpy as np
import triton.language as tl
from torch import Tensor

from kvet_workers.harness.hooks import operations
from kvet_workers.harness.hooks.operations import Array, Handle, Operation

Mark = TypeVar("Mark", bound=Hashable)

_MOVES = {"reshape", "trans", "expand_dims", "broadcast", "cat", "join", "split"}
_EITHER = np.bitwise_or


class Marks(Generic[Mark]):
    def __init__(self) -> None:
        self.memory: dict[int, int] = {}  # by address
        self._bits: dict[Mark, int] = {}

    def bit(self, mark: Mark) -> int:
        return self._bits.setdefault(mark, 1 << len(self._bits))

    def named(self, bits: int) -> list[Mark]:
        """In the order in which they were first made."""
        return [mark for mark, bit in self._bits.items() if bits & bit]

    def where(self, lanes: Array, mark: Mark) -> Array:
        found = np.zeros(lanes.shape, object)
        if lanes.any():
            found[lanes] = self.bit(mark)
        return found

    def in_memory(self, addresses: Array) -> Array:
        found = [self.memory.get(address, 0) for address in addresses.ravel().tolist()]
        return np.array(found, object).reshape(addresses.shape)

    def store(self, operation: Operation, marks: Array) -> None:
        """An atomic adds to the marks that are there."""
        lanes, adds = operation.lanes, operation.name != "masked_store"
        addresses = operation.args[0].data[lanes].tolist()
        for address, bits in zip(
            addresses, np.broadcast_to(marks, lanes.shape)[lanes], strict=True
        ):
            self.memory[address] = bits | (self.memory.get(address, 0) if adds else 0)


def on(block: Handle) -> Array:
    found: Array | None = getattr(block, "marks", None)
    return np.zeros(block.data.shape, object) if found is None else found


def inherited(operation: Operation, results: list[Handle]) -> list[Array]:
    """For each element of each result, the marks of the elements that it was computed from."""
    name, given = operation.name, [on(operand) for operand in operation.operands]
    if name in _MOVES:
        stand_ins = (
            operations.handle(on(arg), tl.int64) if operations.is_handle(arg) else arg
            for arg in operation.args
        )
        return [moved.data for moved in operation.compute(*stand_ins)]
    if name == "select":
        found = np.where(operation.args[0].data, given[1], given[2]) | given[0]
    elif name == "dot":
        rows, columns = _EITHER.reduce(given[0], -1), _EITHER.reduce(given[1], -2)
        found = rows[..., :, None] | columns[..., None, :] | given[2]
    elif name == "gather":
        found = np.take_along_axis(given[0], operation.args[1].data, operation.args[2])
    elif name == "histogram":
        found = np.array(_EITHER.reduce(given[0], None), object)
    else:
        found = reduce(_EITHER, given, np.zeros(1, object))
    if name == "reduce":
        found = np.array(_EITHER.reduce(found, operation.axis), object)
        found = found.reshape(results[0].data.shape)
    elif name == "scan":
        axis = operation.axis or 0
        turned = np.flip(found, axis) if operation.reverse else found
        found = _EITHER.accumulate(turned, axis)
        found = np.flip(found, axis) if operation.reverse else found
    shapes = [result.data.shape for result in results]
    return [np.broadcast_to(found.reshape(()) if found.size == 1 else found, s) for s in shapes]


def addresses_of(tensor: Tensor) -> Array:
    steps = np.array(tensor.stride(), np.int64) * tensor.element_size()
    found: Array = tensor.data_ptr() + np.tensordot(steps, np.indices(tuple(tensor.shape)), 1)
    return found.astype(np.int64)
