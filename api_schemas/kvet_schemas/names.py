"""Dtypes, shapes and other small values, read as people type them."""

import keyword
import math
import re
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    StrictBool,
    StrictFloat,
    StrictInt,
)

from kvet_schemas import limits, nonfinite
from kvet_schemas.base import unknown
from kvet_schemas.layouts import Layout

FloatName = Literal["float32", "float16", "bfloat16"]
# A tensor may be fixed to one of these, but a whole case is never in one.
FixedFloatName = Literal[
    "float64", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"
]
IntegerName = Literal["int64", "int32", "int16", "int8", "uint8", "bool"]
FLOAT_DTYPES: tuple[FloatName, ...] = get_args(FloatName)
INTEGER_DTYPES: tuple[IntegerName, ...] = get_args(IntegerName)

SHORT_DTYPE = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
_DTYPE_SPELLINGS = {short: name for name, short in SHORT_DTYPE.items()} | {
    "float": "float32",
    "single": "float32",
    "f32": "float32",
    "half": "float16",
    "f16": "float16",
    "double": "float64",
    "fp64": "float64",
    "fp8": "float8_e4m3fn",
    "float8": "float8_e4m3fn",
    "long": "int64",
    "int": "int32",
}
ITEM_BYTES = {"int64": 8, "float32": 4, "int32": 4, "float16": 2, "bfloat16": 2, "int16": 2}
ITEM_BYTES |= dict.fromkeys(("int8", "uint8", "bool", *get_args(FixedFloatName)), 1)
ITEM_BYTES["float64"] = 8


def one_of(what: str, names: Any, spellings: dict[str, str] | None = None) -> BeforeValidator:
    """Reads one of a `Literal`'s names in any letter case, or in another known spelling."""
    valid: tuple[str, ...] = get_args(names)
    others = {typed: name for typed, name in (spellings or {}).items() if name in valid}

    def read(typed: object) -> str:
        name = str(typed).strip().lower().removeprefix("torch.").replace("-", "_")
        name = others.get(name, name)
        if name not in valid:
            raise unknown(what, typed, [*valid, *others])
        return name

    return BeforeValidator(read)


def _listed(typed: object) -> object:
    """Takes `"a"` and `"a, b"` for lists of names."""
    parts = [typed] if isinstance(typed, str) else typed
    if not isinstance(parts, list) or not all(isinstance(part, str) for part in parts):
        return typed
    return [name for part in parts for name in re.split(r"[\s,]+", part) if name] or parts


Listed = BeforeValidator(_listed)
Distinct = AfterValidator(lambda items: list(dict.fromkeys(items)))


def _read_shape(typed: object) -> object:
    if not isinstance(typed, str):
        return typed
    bare = typed.strip().removeprefix("torch.Size").strip("()[] ").removesuffix(",")
    # What is left past the last split is no size, so a huge text is refused at once.
    sizes = re.split(r"\s*[x\N{MULTIPLICATION SIGN}*,]\s*|\s+", bare.lower(), maxsplit=100)
    if not all(re.fullmatch(r"-?[0-9][0-9_]{0,30}", size) for size in sizes):
        raise ValueError(f"{typed[:80]!r} is not a shape; write sizes as in 8x2048x256")
    return [int(size.replace("_", "")) for size in sizes]


def _check_size(size: int) -> int:
    if size < 0:
        raise ValueError(f"a size cannot be negative, but this one is {size}")
    if size > limits.ELEMENTS:
        raise ValueError(f"this size is past the limit of {limits.ELEMENTS:,} elements")
    return size


def check_shape(shape: list[int]) -> list[int]:
    if len(shape) > limits.RANK:
        raise ValueError(f"rank {len(shape)} is past the limit of {limits.RANK} dimensions")
    if math.prod(max(size, 1) for size in shape) > limits.ELEMENTS:
        raise ValueError(f"{shape} is past the limit of {limits.ELEMENTS:,} elements")
    return shape


def _check_identifier(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise ValueError(f"{name!r} is not a Python name")
    return name


def _check_nesting(value: object) -> object:
    level = [value]
    for _ in range(limits.NESTING + 1):
        holders = [
            each.values() if isinstance(each, dict) else each
            for each in level
            if isinstance(each, list | dict)
        ]
        if not holders:
            return value
        level = [item for holder in holders for item in holder]
    raise ValueError(f"it is nested deeper than the limit of {limits.NESTING}")


Size = Annotated[StrictInt, AfterValidator(_check_size)]
Shape = Annotated[
    list[Size],
    BeforeValidator(_read_shape, json_schema_input_type=list[int] | str),
    AfterValidator(check_shape),
]
Identifier = Annotated[str, Field(max_length=80), AfterValidator(_check_identifier)]
_Scalar = StrictBool | StrictInt | StrictFloat | Annotated[str, Field(max_length=200)] | None
Scalar = Annotated[_Scalar, nonfinite.Allowed, nonfinite.Read, nonfinite.written(_Scalar)]
Argument = Annotated[
    JsonValue,
    nonfinite.Allowed,
    nonfinite.Read,
    nonfinite.written(JsonValue),
    BeforeValidator(_check_nesting),
]

FloatDType = Annotated[FloatName, one_of("dtype", FloatName, _DTYPE_SPELLINGS)]
_AnyName = Literal[FloatName, IntegerName, FixedFloatName]
DType = Annotated[_AnyName, one_of("dtype", _AnyName, _DTYPE_SPELLINGS)]
LayoutName = Annotated[Layout, one_of("layout", Layout)]

ValuesName = Literal[
    "normal", "shifted", "large", "tiny", "negative", "distant", "masked", "zeros", "identical",
    "lowest", "highest", "ends",  # of an integer's range
]  # fmt: skip
Values = Annotated[ValuesName, one_of("kind of values", ValuesName)]

DeviceName = Literal["cuda", "cpu"]
Device = Annotated[DeviceName, one_of("device", DeviceName, {"gpu": "cuda"})]

PriorityName = Literal["low", "normal", "high"]
Priority = Annotated[PriorityName, one_of("priority", PriorityName)]

SuiteName = Literal["quick", "standard", "deep"]
Suite = Annotated[SuiteName, one_of("suite", SuiteName)]
