"""Writes a call down, in the plain form of `kvet_schemas.calls`."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from kvet_schemas import limits
from kvet_schemas.layouts import dense_strides
from kvet_workers.harness.candidate import signatures

if TYPE_CHECKING:
    from kvet_workers.harness.program.writes import Writes

_ADDRESSES = range(2**40, 2**48)  # in another process, they would point at nothing


class NotRecordable(Exception):
    pass


@dataclass
class OpCall:
    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    has_gradients: bool = field(default_factory=torch.is_grad_enabled)
    has_launched: bool = False
    noted: dict[str, Any] | None = None  # it holds no large tensor, and waits for no GPU
    recorded: dict[str, Any] | None = None
    writes: Writes | None = None

    def __post_init__(self) -> None:
        given = (*self.args, *self.kwargs.values())
        tracked = (t for t in given if isinstance(t, Tensor) and not t.is_inference())
        self.versions = {id(tensor): tensor._version for tensor in tracked}

    @property
    def defined(self) -> Any:
        return getattr(self.op, "_init_fn", self.op)

    @property
    def name(self) -> str:
        return str(getattr(self.defined, "__qualname__", self.op))

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """By parameter, without those that have their defaults."""
        try:
            signature = _signature(self.op)
            given = signature.bind(*self.args, **self.kwargs).arguments
        except TypeError as error:
            raise NotRecordable(f"its arguments do not fit its signature: {error}") from None
        for parameter in map(signature.parameters.__getitem__, given):
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise NotRecordable(f"the arguments in `{parameter.name}` have no names")
        return {n: v for n, v in given.items() if v is not signature.parameters[n].default}


@lru_cache(4096)
def _signature(op: Any) -> inspect.Signature:
    return inspect.Signature(signatures.parameters_of(op)[1])


def noted(call: OpCall, device: str) -> dict[str, Any]:
    def single(name: str, value: Any) -> Any:
        if type(value) in (Tensor, torch.nn.Parameter):
            return _tensor(name, value, device, call.has_gradients)
        if value is None or isinstance(value, torch.dtype):
            return {"constant": str(value)}
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else {"constant": str(float(value))}
        if type(value) is int and value in _ADDRESSES:
            raise NotRecordable(f"`{name}` may be an address")
        if type(value) in (bool, int, str):
            return value
        raise NotRecordable(f"`{name}` is a {type(value).__name__}")

    def whole(name: str, value: Any) -> Any:
        if not isinstance(value, list | tuple):
            return single(name, value)
        members = [single(f"{name}[{index}]", member) for index, member in enumerate(value)]
        return members if isinstance(value, list) else {"tuple": members}

    target = _target(call)
    return {"target": target, "call": {n: whole(n, v) for n, v in call.arguments.items()}}


def identity(noted: dict[str, Any]) -> str:
    return repr(_with_each_tensor(noted, lambda tensor: {**tensor, "values": None}))


def with_values(noted: dict[str, Any]) -> dict[str, Any]:
    def listed(tensor: dict[str, Any]) -> dict[str, Any]:
        if "values" not in tensor:
            return tensor
        values = tensor["values"].long().flatten().tolist()
        if any(value in _ADDRESSES for value in values):
            raise NotRecordable("one of its tensors may hold addresses")
        return tensor | {"values": values}

    return _with_each_tensor(noted, listed)


def with_ranges(noted: dict[str, Any], call: OpCall) -> dict[str, Any]:
    """Floats of one sign may be probabilities, scales or an accumulator's zeros."""
    given = iter(tensors_in(list(call.arguments.values())))

    def ranged(tensor: dict[str, Any]) -> dict[str, Any]:
        if not (real := next(given).detach()).is_floating_point() or not real.numel():
            return tensor
        low, high = map(float, (real.float() if real.itemsize == 1 else real).aminmax())
        if not math.isfinite(high - low) or low < 0 < high:
            return tensor
        return tensor | {"within": [low, high]}

    return _with_each_tensor(noted, ranged)


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for member in value for tensor in tensors_in(member)]
    return [value] if isinstance(value, Tensor) else []


def _target(call: OpCall) -> dict[str, Any]:
    module = sys.modules.get(getattr(call.defined, "__module__", ""))
    found: Any = module
    for part in call.name.split("."):
        found = getattr(found, part, None)
    if found is not call.op or not (file := getattr(module, "__file__", None)):
        raise NotRecordable("it cannot be imported by its name")
    return {"file": file, "module": call.defined.__module__, "name": call.name}


def _tensor(name: str, tensor: Tensor, device: str, has_gradients: bool) -> dict[str, Any]:
    if tensor.device.type != device or tensor.layout != torch.strided:
        raise NotRecordable(f"`{name}` is not a plain tensor on the card")
    shape, strides = [*tensor.shape], [*tensor.stride()]
    fields: dict[str, Any] = {"shape": shape, "dtype": str(tensor.dtype).removeprefix("torch.")}
    fields |= {} if strides == dense_strides(shape) else {"strides": strides}
    if tensor.is_floating_point() or tensor.is_complex():
        return fields | {"grad": has_gradients and tensor.requires_grad}
    if tensor.numel() > limits.RECORDED_VALUES:  # random ones might be out of their range
        raise NotRecordable(f"`{name}` holds more than {limits.RECORDED_VALUES:,} integers")
    return fields | {"values": tensor.detach()}


def _with_each_tensor(noted: dict[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    def changed(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(changed, value))
        if isinstance(value, dict) and "tuple" in value:
            return {"tuple": changed(value["tuple"])}
        return change(value) if isinstance(value, dict) and "shape" in value else value

    return noted | {"call": {name: changed(value) for name, value in noted["call"].items()}}
