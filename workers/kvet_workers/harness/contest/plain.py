"""Arguments and results as JSON, with their tensors apart. Reading it runs no code of theirs."""

import base64
import dataclasses
import pickle
import sys
from collections import namedtuple
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from kvet_workers.harness import places
from kvet_workers.harness.faults import BadInput, Fault

Other = Callable[[Any], Any]  # writes or reads what is of none of the kinds below

_CONTAINERS: dict[str, Any] = {"Size": torch.Size, "tuple": tuple, "list": list}


def written(value: Any, tensors: list[Tensor], other: Other) -> Any:
    """Adds each tensor to `tensors`, once."""

    def write(part: Any) -> Any:
        if part is None or type(part) in (bool, int, float, str):
            return part
        if isinstance(part, Tensor):
            if not any(part is known for known in tensors):
                tensors.append(_plain(part))
            return ["tensor", next(at for at, known in enumerate(tensors) if known is part)]
        if isinstance(part, torch.dtype | torch.device):
            return [type(part).__name__, str(part).removeprefix("torch.")]
        if isinstance(part, tuple) and hasattr(part, "_fields"):
            return ["named tuple", pairs(zip(part._fields, part, strict=True))]
        for name, kind in _CONTAINERS.items():
            if isinstance(part, kind):
                return [name, list(map(write, part))]
        if isinstance(part, Mapping):
            return ["dict", pairs(part.items())]
        if isinstance(part, SimpleNamespace):
            return ["record", pairs(vars(part).items())]
        if dataclasses.is_dataclass(part) and not isinstance(part, type):
            return ["record", pairs(_attributes(part).items())]
        replaced = other(part)
        return write(replaced) if isinstance(replaced, SimpleNamespace) else ["other", replaced]

    def pairs(items: Any) -> list[Any]:
        return [[write(key), write(part)] for key, part in items]

    return write(value)


def read(text: Any, tensors: list[Tensor], other: Other) -> Any:
    def value(part: Any) -> Any:
        if not isinstance(part, list):
            return part
        kind, content = part
        if kind in _CONTAINERS:
            return _CONTAINERS[kind](map(value, content))
        if kind in readers:
            return readers[kind](content)
        fields = {value(key): value(each) for key, each in content}
        if kind == "named tuple":
            return namedtuple("Fields", fields, rename=True)(*fields.values())
        return SimpleNamespace(**fields) if kind == "record" else fields

    readers: dict[str, Other] = {
        "tensor": tensors.__getitem__, "dtype": dtype_named, "device": torch.device, "other": other,
    }  # fmt: skip
    return value(text)


def settled(results: Any) -> Any:
    """In containers of Python's own, which have no work left to do when they are read."""
    tensors: list[Tensor] = []
    return read(written(results, tensors, kind_of), tensors, str)


def kind_of(result: Any) -> str:
    """All that the judge learns of what is no tensor, number or container."""
    return type(result).__name__


def dtype_named(name: str) -> torch.dtype:
    if not isinstance(dtype := vars(torch).get(name), torch.dtype):
        raise ValueError(f"there is no dtype {name!r}")
    return dtype


def pickled(argument: Any) -> str | SimpleNamespace:
    """For the judge. The entrant lacks the op's own classes, so it gets their attributes."""
    try:
        if not _is_the_op_s_own(argument if callable(argument) else type(argument)):
            return base64.b64encode(pickle.dumps(argument)).decode()
    except (pickle.PicklingError, AttributeError, TypeError):
        pass
    if callable(argument) or not hasattr(argument, "__dict__"):
        raise BadInput(f"in a contest, an argument cannot be {argument!r:.80}: pass plain values")
    return SimpleNamespace(**_attributes(argument))


def unpickled(text: str) -> Any:
    """Only for the entrant, as the judge is trusted."""
    return pickle.loads(base64.b64decode(text))


def _is_the_op_s_own(defined: Any) -> bool:
    module = sys.modules.get(getattr(defined, "__module__", ""))
    file = getattr(module, "__file__", None) or ""
    return bool(places.short_name(file)) and "-packages/" not in file


def _attributes(record: Any) -> dict[str, Any]:
    fields = getattr(record, "__dict__", {})
    names = dict.fromkeys([*fields, *(name for name in dir(record) if not name.startswith("_"))])
    found = {name: getattr(record, name, None) for name in names}
    return {name: part for name, part in found.items() if name in fields or not callable(part)}


def _plain(tensor: Tensor) -> Tensor:
    kind = type(tensor)
    if kind not in (Tensor, torch.nn.Parameter):
        own, what = dict(vars(kind)), f"a `{kind.__name__}`"
    elif own := {name: part for name, part in vars(tensor).items() if hasattr(Tensor, name)}:
        what = f"a tensor with its own `{min(own)}`"
    else:
        return tensor
    methods = filter(None, map(places.definition, map(_function, own.values())))
    message = f"it returns {what}, not a plain tensor, which could put off its work"
    raise Fault("cheating", message, location=next(methods, None))


def _function(method: Any) -> Any:
    return getattr(method, "__func__", method)
