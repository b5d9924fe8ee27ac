"""The sizes of a recorded call: which axes and integers move together, going by all calls."""

import math
from dataclasses import dataclass

from kvet_schemas.calls import Call, RecordedTensor, leaves_of, tensors_of

CALL = "call"  # the choice of a case that says which one it is made from, counted from 1
_LEAST_TIED = 4  # a smaller integer is more likely a mode or an axis than a size


@dataclass
class CallSize:
    value: int
    step: int
    seen: set[int]
    # The axes, as in `x.0`, and the integer arguments that it decides: what each has for a step.
    shares: dict[str, int]

    def nearest(self, wish: int | list[int]) -> int:
        if isinstance(wish, list):
            raise ValueError("a size of a recorded call is one number")
        return -(-wish // self.step) * self.step


def sizes_of(calls: list[Call], place: int) -> dict[str, CallSize]:
    """Each is named after its first axis. Any that an integer tensor may refer to is left out."""
    own = _numbers(calls[place])
    alike = [numbers for numbers in map(_numbers, calls) if numbers.keys() == own.keys()]
    sizes: dict[object, tuple[str, CallSize]] = {}
    for name, value in own.items():
        column, is_axis = [numbers[name] for numbers in alike], "." in name
        if value < 1 or max(column) < (2 if is_axis else _LEAST_TIED):
            continue
        step = math.gcd(*column) if len(set(column)) > 1 else 1
        proportions = tuple(size // step for size in column)
        if is_axis:
            sizes.setdefault(proportions, (name, CallSize(value, step, set(column), {})))
        if proportions in sizes:
            sizes[proportions][1].shares[name] = step
    return {name: size for name, size in sizes.values() if not _is_tied(size, calls[place], own)}


def resized(sizes: dict[str, CallSize], dims: dict[str, int]) -> dict[str, int]:
    """What each axis and integer argument comes to."""
    return {
        name: dims[own] // size.step * share
        for own, size in sizes.items()
        for name, share in size.shares.items()
    }


def _numbers(call: Call) -> dict[str, int]:
    """Axes first."""
    tensors = tensors_of(call).items()
    axes = {f"{name}.{axis}": n for name, t in tensors for axis, n in enumerate(t.shape)}
    return axes | {name: v for name, v in leaves_of(call).items() if type(v) is int}


def _is_tied(size: CallSize, call: Call, numbers: dict[str, int]) -> bool:
    """It is an axis of an integer tensor, or one that the tensor's values may index or end."""

    def ties(name: str, tensor: RecordedTensor) -> bool:
        highest = max(tensor.values or [0]) if tensor.dtype != "bool" else math.inf
        return any(n.startswith(f"{name}.") or numbers[n] >= highest for n in size.shares)

    return any(ties(name, t) for name, t in tensors_of(call).items() if t.is_integer)
