"""Tensors from a real run, as a safetensors file. Repro scripts embed this: it imports no model.

safetensors holds only dense tensors, so strides go in the file's metadata.
"""

import json
import math
from dataclasses import dataclass
from typing import Any

METADATA_KEY = "kernelvet"
MOST_HEADER_BYTES = 2**20
_MOST_SIZES = 64
_DTYPES = {
    "F32": ("float32", 4), "F16": ("float16", 2), "BF16": ("bfloat16", 2), "I64": ("int64", 8),
    "I32": ("int32", 4), "I16": ("int16", 2), "I8": ("int8", 1), "U8": ("uint8", 1),
    "BOOL": ("bool", 1),
}  # fmt: skip


@dataclass
class Stored:
    dtype: str
    shape: list[int]
    strides: list[int] | None
    offset: int | None
    data: memoryview  # its values, dense


@dataclass
class Capture:
    tensors: dict[str, Stored]
    values: dict[str, Any]  # the scalars, and None for an optional input that was left out


def read_capture(file: bytes) -> Capture:
    """Raises ValueError, with the cause, if the file is not a whole safetensors file."""
    start = 8 + int.from_bytes(file[:8], "little")
    if file[8:9] != b"{" or start > len(file):
        raise ValueError("it is not a safetensors file")
    if start > MOST_HEADER_BYTES:
        raise ValueError(f"its header is past the limit of {MOST_HEADER_BYTES:,} bytes")
    try:
        header = json.loads(file[8:start])
        extra = json.loads((header.pop("__metadata__", None) or {}).get(METADATA_KEY, "{}"))
        body, layouts = memoryview(file)[start:], extra.get("layouts", {})
        tensors = {n: _stored(n, entry, layouts.get(n, {}), body) for n, entry in header.items()}
        return Capture(tensors, dict(extra.get("values", {})))
    except (
        json.JSONDecodeError,
        AttributeError,
        KeyError,
        TypeError,
        RecursionError,
        OverflowError,
    ):
        raise ValueError("its safetensors header is damaged") from None


def _stored(name: str, entry: Any, layout: Any, body: memoryview) -> Stored:
    if entry["dtype"] not in _DTYPES:
        raise ValueError(f"{name!r} is {entry['dtype']}; a case takes {', '.join(_DTYPES)}")
    dtype, item_bytes = _DTYPES[entry["dtype"]]
    offsets, shape = _sizes(entry["data_offsets"]), _sizes(entry["shape"])
    if len(offsets) != 2 or offsets[1] - offsets[0] != math.prod(shape) * item_bytes:
        raise ValueError(f"its safetensors header is damaged, at {name!r}")
    if offsets[1] > len(body):
        raise ValueError(f"it is cut short, within {name!r}")
    data = body[offsets[0] : offsets[1]]
    return Stored(dtype, shape, layout.get("strides"), layout.get("offset"), data)


def _sizes(given: Any) -> list[int]:
    """Bounded, as the product of many huge numbers takes minutes."""
    is_short = isinstance(given, list) and len(given) <= _MOST_SIZES
    if not is_short or not all(type(size) is int and 0 <= size < 2**63 for size in given):
        raise ValueError("its safetensors header is damaged")
    return list(given)
