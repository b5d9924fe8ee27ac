"""Runs the kernels in float64 and, if that cures them, finds the line whose rounding does harm.

Each block keeps its dtype, so the kernel takes the same path, and carries its exact values along.
"""

import bisect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import triton.language as tl

from kvet_workers.harness.hooks import operations
from kvet_workers.harness.hooks.operations import ACCESSES, Array, Handle, Operation, holds_floats
from kvet_workers.harness.lines.fence import OutOfTime
from kvet_workers.harness.lines.leads import Line, running_line
from kvet_workers.harness.lines.reruns import Reruns

# A difference this much smaller than its terms has lost a third of float32's digits.
CANCELLATION = 256
_CASTS = ("fp_trunc", "fp_ext", "fp_to_fp", "si_to_fp", "ui_to_fp")
_SUMS = ("fadd", "reduce", "scan", "dot", "atomic_rmw")


@dataclass
class Loss:
    line: Line
    evidence: str
    is_cured_alone: bool = False  # exact arithmetic at this line is enough
    in_half: bool = False


@dataclass(order=True)
class _Rounding:
    error: float  # relative, summed over the line's operations
    name: str
    dtype: str


def find(reruns: Reruns) -> Loss | None:
    def is_right(rounds: Callable[[Line], bool]) -> bool:
        return reruns.is_right(operations.watching(_Float64(rounds).compute))

    exact = _Float64(lambda line: False)
    if not reruns.is_right(operations.watching(exact.compute)):
        return None
    lines = sorted(exact.roundings, key=exact.roundings.__getitem__, reverse=True)
    if not lines:
        return None
    # Out of time here, it names none: the coarsest line may have no part in the wrong tensor.
    if not (line := _tipping(lines, is_right)):
        return None
    is_cured_alone = False
    with suppress(OutOfTime):
        is_cured_alone = is_right(lambda other: other != line)
    rounding = exact.roundings[line]
    in_half = rounding.dtype != "fp32"
    ratio, cancelling = max(((r, at) for at, r in exact.cancellations.items()), default=(0, line))
    cured = "With every value in float64 the results are right."
    if not in_half and ratio > CANCELLATION:
        told = f"Here a difference is {ratio:.2g} times smaller than its terms"
        return Loss(cancelling, f"{cured} {told}, which magnifies their rounding.")
    is_cast = rounding.name in _CASTS
    what = "cast" if is_cast else "sum" if rounding.name in _SUMS else "arithmetic"
    told = f"{cured} This line's {what} {'to' if is_cast else 'in'} {rounding.dtype} spoils them."
    return Loss(line, told, is_cured_alone, in_half)


def _tipping(lines: list[Line], is_right: Callable[[Callable[[Line], bool]], bool]) -> Line | None:
    """Lines get their rounding back, from the coarsest on, until one spoils the results."""

    def spoil(count: int) -> bool:
        return not is_right(set(lines[:count]).__contains__)

    count = 1 if spoil(1) else bisect.bisect_left(range(len(lines) + 1), True, lo=2, key=spoil)
    return lines[count - 1] if count <= len(lines) else None


class _Float64:
    def __init__(self, rounds: Callable[[Line], bool]) -> None:
        """At the lines where it `rounds`, results lose what their dtypes cannot hold."""
        self._rounds = rounds
        self._memory: dict[int, float] = {}  # by address
        self.roundings: dict[Line, _Rounding] = {}
        self.cancellations: dict[Line, float] = {}

    def compute(self, operation: Operation) -> list[Handle]:
        name = operation.name
        if name in ACCESSES:
            return self._access(operation)
        results = operation.proceed()
        if name == "bitcast" or not any(map(holds_floats, (*operation.operands, *results))):
            return results
        if name.startswith("get_"):
            exact = [np.array([operation.args[0]], np.float64)]
        elif name in _CASTS:
            if not holds_floats(results[0]) or operation.args[0].dtype.scalar.is_fp8():
                return results
            exact = [_exact(operation.args[0])]
        else:
            widened = (
                operations.handle(_exact(arg), tl.float64) if holds_floats(arg) else arg
                for arg in operation.args
            )
            exact = [block.data for block in operation.compute(*widened)]
        if name in ("fadd", "fsub"):
            self._note_cancellation(operation, exact[0])
        pairs = zip(results, exact, strict=True)
        return [self._block(name, data, result.dtype.scalar) for result, data in pairs]

    def _block(self, name: str, exact: Array, dtype: tl.dtype) -> Handle:
        if not dtype.is_standard_floating():
            return operations.handle(exact, dtype)
        block, line = operations.rounded(exact, dtype), running_line()
        if not self._rounds(line):
            block.exact = exact
            finite = np.isfinite(exact) & (exact != 0)
            errors = np.abs(operations.floats(block)[finite] / exact[finite] - 1)
            if error := float(np.minimum(errors, 1).mean()) if errors.size else 0.0:
                self._note(line, _Rounding(error, name, dtype.name))
        return block

    def _note(self, line: Line, rounding: _Rounding) -> None:
        known = self.roundings.setdefault(line, _Rounding(0, rounding.name, rounding.dtype))
        # An operation that follows a cast down rounds again what the cast would have rounded.
        if rounding.error > 16 * known.error:
            known.name, known.dtype = rounding.name, rounding.dtype
        known.error += rounding.error

    def _note_cancellation(self, operation: Operation, exact: Array) -> None:
        terms, left = np.abs(_exact(operation.args[0])).sum(), np.abs(exact).sum()
        if 0 < left < terms < np.inf:
            line = running_line()
            self.cancellations[line] = max(float(terms / left), self.cancellations.get(line, 0))

    def _access(self, operation: Operation) -> list[Handle]:
        results, lanes = operation.proceed(), operation.lanes
        addresses = operation.args[0].data[lanes].tolist()
        if operation.name == "masked_load" and holds_floats(loaded := results[0]):
            loaded.exact = _exact(loaded)
            loaded.exact[lanes] = self._recalled(
                addresses, loaded.exact[lanes], loaded.dtype.scalar
            )
        elif operation.name == "masked_store" and holds_floats(operation.args[1]):
            stored = np.broadcast_to(_exact(operation.args[1]), lanes.shape)[lanes]
            self._memory.update(zip(addresses, stored.tolist(), strict=True))
        return results

    def _recalled(self, addresses: list[int], found: Array, dtype: tl.dtype) -> Array:
        """What was stored there exactly, unless something else has been written since."""
        stored = np.array([self._memory.get(address, np.nan) for address in addresses], np.float64)
        return np.where(
            operations.floats(operations.rounded(stored, dtype)) == found, stored, found
        )


def _exact(block: Handle) -> Array:
    found: Array | None = getattr(block, "exact", None)
    return operations.floats(block).astype(np.float64) if found is None else found
