"""What an input function is handed. Each of its draws is a named choice of the case."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from kvet_schemas import limits
from kvet_schemas.layouts import arrange
from kvet_workers.commands import Case, TensorCase
from kvet_workers.harness.faults import Impossible, TooBig
from kvet_workers.harness.inputs import tensors

Value = TypeVar("Value")

OPEN_SIZE = 3  # for a size that the case says nothing of
MOST_DRAWS, MOST_VALUES = 256, 64
# Integers may decide shapes, so they are the same on every device while that is cheap.
_DRAWN_ON_CPU = 2**20
_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)
_FLOATS = "float64 float32 float16 bfloat16 float8_e4m3fn float8_e5m2".split()
_FLOATS += ["float8_e4m3fnuz", "float8_e5m2fnuz"]


@dataclass
class Drawn:
    tensor: Tensor
    case: TensorCase
    unique: bool = False


class Draw:
    """Where the case wishes for what a draw does not allow, it gets the nearest that it does."""

    def __init__(
        self, case: Case, device: str, seed: int, variant: int = 0, most: int = limits.ELEMENTS
    ) -> None:
        """Only floats differ between variants, so that shapes stay. `most` counts elements."""
        self.dtype: torch.dtype = getattr(torch, case.dtype)
        self.device = torch.device(device)
        self.generator = tensors.generator_for("cpu", seed, "the input function")
        self.sizes: dict[str, tuple[int, range]] = {}
        self.options: dict[str, tuple[object, list[object]]] = {}
        self.tensors: dict[str, Drawn] = {}
        self.unmet: dict[str, str] = {}
        self._case, self._wishes = case, {**case.dims, **case.scalars}
        self._seed, self._variant, self._most = seed, variant, most

    def size(self, name: str, min: int = 1, max: int | None = None, multiple_of: int = 1) -> int:
        """An int. A suite supplies ragged, tiny, wide and huge ones within the bounds."""
        self._claim(name)
        least, step = operator.index(min), operator.index(multiple_of)
        most = limits.ELEMENTS if max is None else builtins.min(int(max), limits.ELEMENTS)
        if least < 0 or step < 1:
            raise ValueError("a size needs a `min` of 0 or more, and a `multiple_of` of 1 or more")
        allowed = range(-(-least // step) * step, most + 1, step)
        if not allowed:
            what = f"multiple of {step}" if step > 1 else "size"
            raise Impossible(f"no {what} lies from min={least} to max={most}", allowed.start)
        wish = self._wishes.get(name, OPEN_SIZE)
        wanted = wish if type(wish) is int else OPEN_SIZE
        size = sorted([allowed[0], -(-wanted // step) * step, allowed[-1]])[1]
        if name in self._wishes and (size, int) != (wish, type(wish)):
            end = "and up" if max is None else f"to {allowed[-1]}"
            steps = f", in steps of {step}" if step > 1 else ""
            self.unmet[name] = f"`{name}` is drawn from {allowed[0]} {end}{steps}, not {wish!r}"
        self.sizes[name] = size, allowed
        return size

    def choice(self, name: str, values: Iterable[Value]) -> Value:
        """One of `values`. The first is the usual one."""
        self._claim(name)
        listed = list(values)
        if not 0 < len(listed) <= MOST_VALUES:
            raise ValueError(f"a choice takes 1 to {MOST_VALUES} values, not {len(listed)}")
        labels = _labels(listed)
        spelt = [_spelling(label) for label in labels]
        wish = self._wishes.get(name, labels[0])
        found = [i for i in range(len(labels)) if spelt[i] == _spelling(wish)]
        found += [i for i, label in enumerate(labels) if label == wish]  # 1 for 1.0 or True
        if not found:
            self.unmet[name] = f"`{name}` is one of {', '.join(map(str, labels))}, not {wish!r}"
        index = found[0] if found else 0
        self.options[name] = labels[index], labels
        return listed[index]

    def tensor(
        self,
        name: str,
        shape: Sequence[int] | int,
        dtype: torch.dtype | None = None,
        grad: bool = True,
    ) -> Tensor:
        """Floats on the device, in the case's dtype, layout and kind of values."""
        dtype, sizes = dtype or self.dtype, self._shape(name, shape)
        if not isinstance(dtype, torch.dtype):
            raise TypeError(f"the shape is one tuple, and `dtype` is a torch.dtype, not {dtype!r}")
        if _name_of(dtype) not in _FLOATS:
            raise ValueError(f"`draw.tensor` gives no {dtype}; `draw.integers` gives integers")
        wish = self._case.inputs.get(name) or TensorCase()
        generator = tensors.generator_for(self.device, self._seed + self._variant, name)
        drawn = self._keep(name, tensors.floats(sizes, dtype, wish.values, generator), wish)
        if grad and dtype.itemsize > 1:
            drawn.case.requires_grad = wish.requires_grad is not False
        if drawn.case.requires_grad:
            drawn.tensor = _Trained.apply(drawn.tensor, torch.zeros((), requires_grad=True))
        return drawn.tensor

    def integers(
        self,
        name: str,
        shape: Sequence[int] | int,
        *,
        low: int = 0,
        high: int,
        unique: bool = False,
        dtype: torch.dtype = torch.int64,
    ) -> Tensor:
        """From `low` up to but not including `high`. A suite tries both ends, and repeats."""
        sizes, bounds = self._shape(name, shape), range(operator.index(low), operator.index(high))
        if dtype not in _INTEGERS:
            raise ValueError(f"`draw.integers` gives no {dtype}; `draw.tensor` gives floats")
        wish = self._case.inputs.get(name) or TensorCase()
        if unique and wish.layout in ("expanded", "scalar"):
            raise Impossible(f"the elements of `{name}` cannot share memory")
        where = "cpu" if math.prod(sizes) <= _DRAWN_ON_CPU else self.device
        generator = tensors.generator_for(where, self._seed, name)
        values = tensors.integers(sizes, dtype, wish.values, generator, bounds, unique)
        drawn = self._keep(name, values.to(self.device), wish)
        drawn.unique = unique
        return drawn.tensor

    def _claim(self, name: str) -> None:
        if not isinstance(name, str) or not name.isprintable() or not 0 < len(name) <= 80:
            raise ValueError(f"a draw's first argument is its name, a short text, not {name!r}")
        drawn = (*self.sizes, *self.options, *self.tensors)
        if name in drawn:
            raise ValueError(f"the name {name!r} is drawn twice; each draw needs its own")
        if len(drawn) >= MOST_DRAWS:
            raise TooBig(f"the input function draws more than {MOST_DRAWS} times")

    def _shape(self, name: str, shape: Sequence[int] | int) -> list[int]:
        self._claim(name)
        sizes = list(map(operator.index, [shape] if isinstance(shape, int) else shape))
        if len(sizes) > limits.RANK or min(sizes, default=0) < 0:
            raise ValueError(f"{sizes} is not a shape of up to {limits.RANK} dimensions")
        if math.prod(max(size, 1) for size in sizes) > self._most:
            raise TooBig(f"`{name}` would have the shape {sizes}")
        return sizes

    def _keep(self, name: str, values: Tensor, wish: TensorCase) -> Drawn:
        shape, layout = list(values.shape), wish.layout or "contiguous"
        named = strides, offset = arrange(layout, shape)
        if wish.layout is None and wish.strides is not None and len(wish.strides) == len(shape):
            strides, offset = wish.strides, wish.offset or 0
        case = TensorCase(
            _name_of(values.dtype), shape, layout if (strides, offset) == named else None,
            strides, offset, wish.values,
        )  # fmt: skip
        self.tensors[name] = Drawn(tensors.laid_out(values, strides, offset), case)
        return self.tensors[name]


class _Trained(torch.autograd.Function):
    """Makes a tensor, and so all that derives from it, require a gradient. Unlike a leaf, it may
    still be changed in place."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, _leaf: Tensor) -> Tensor:
        ctx.mark_dirty(tensor)
        return tensor


def _labels(values: list[Any]) -> list[object]:
    """What stands for each value in a stored case."""

    def label(value: Any) -> object:
        if value is None or type(value) in (bool, int):
            return value
        if type(value) is float and math.isfinite(value):
            return value
        return " ".join(str(getattr(value, "__name__", _name_of(value))).split())

    labels = list(map(label, values))
    spelt = list(map(_spelling, labels))
    return [
        f"#{index}" if spelt.index(text) < index or len(text) > 80 or "at0x" in text else own
        for index, (own, text) in enumerate(zip(labels, spelt, strict=True))
    ]


def _name_of(value: object) -> str:
    return str(value).removeprefix("torch.")


def _spelling(label: object) -> str:
    return "".join(_name_of(label).lower().split()).replace("infinity", "inf")
