"""Calls that were recorded in a real program, as an op's inputs."""

import math
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    Discriminator,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    Tag,
    model_validator,
)

from kvet_schemas import limits
from kvet_schemas.base import Input, added
from kvet_schemas.layouts import dense_strides, span
from kvet_schemas.names import (
    FLOAT_DTYPES,
    INTEGER_DTYPES,
    ITEM_BYTES,
    DType,
    FloatName,
    Identifier,
    Shape,
    Size,
)

MOST_MEMBERS = 64  # of a call's arguments, and of a list among them
CONSTANTS = ("None", "inf", "-inf", "nan", *(f"torch.{name}" for name in ITEM_BYTES))
_Integer = Annotated[int, Field(ge=-(2**63), lt=2**63)]


class RecordedTensor(Input):
    shape: Shape
    dtype: DType
    strides: Annotated[list[Size], Field(max_length=limits.RANK)] | None = added(
        None, description="By default it is contiguous."
    )
    grad: bool = added(False, description="It requires a gradient.")
    within: tuple[float, float] | None = added(
        None, description="The range of floats that have one sign. Others are drawn normally."
    )
    values: list[_Integer] | None = added(
        None,
        max_length=limits.RECORDED_VALUES,
        description="Those of an integer tensor, row by row.",
    )

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if len(self.own_strides) != len(self.shape):
            raise ValueError(f"it has rank {len(self.shape)} but {len(self.own_strides)} strides")
        if span(self.shape, self.own_strides) > limits.ELEMENTS:
            raise ValueError(f"it spans more than the limit of {limits.ELEMENTS:,} elements")
        if self.within and self.within[0] > self.within[1]:
            raise ValueError("`within` takes the least value first")
        if not self.is_integer and self.values is not None:
            raise ValueError("only an integer tensor has `values`")
        if self.is_integer and (self.grad or len(self.values or []) != math.prod(self.shape)):
            raise ValueError(f"it takes {math.prod(self.shape)} `values`, and no gradient")
        return self

    @property
    def is_integer(self) -> bool:
        return self.dtype in INTEGER_DTYPES

    @property
    def own_strides(self) -> list[int]:
        return dense_strides(self.shape) if self.strides is None else self.strides


class Constant(Input):
    """A value that TOML or JSON cannot hold."""

    constant: str = Field(json_schema_extra={"enum": list(CONSTANTS)})

    @model_validator(mode="after")
    def _check_known(self) -> Self:
        if self.constant not in CONSTANTS:
            raise ValueError("a constant is None, inf, -inf, nan, or a dtype such as torch.int8")
        return self


def _form_of(value: Any) -> str:
    """So that a mistake is reported once, and not for each member of a union."""
    if isinstance(value, dict | Input):
        return next((key for key in ("constant", "tuple") if key in dict(value)), "tensor")
    return "list" if isinstance(value, list) else "value"


_Plain = StrictBool | StrictInt | StrictFloat | Annotated[str, Field(max_length=200)]
_Single = (
    Annotated[RecordedTensor, Tag("tensor")]
    | Annotated[Constant, Tag("constant")]
    | Annotated[_Plain, Tag("value")]
)
Members = Annotated[
    list[Annotated[_Single, Discriminator(_form_of)]], Field(max_length=MOST_MEMBERS)
]


class Tuple(Input):
    tuple: Members


Value = Annotated[
    _Single | Annotated[Members, Tag("list")] | Annotated[Tuple, Tag("tuple")],
    Discriminator(_form_of),
]


def leaves_of(call: "Call") -> dict[str, Any]:
    """By path, as in `states[0]`."""
    leaves: dict[str, Any] = {}
    for name, value in call.items():
        members = value.tuple if isinstance(value, Tuple) else value
        if isinstance(members, list):
            leaves |= {f"{name}[{index}]": member for index, member in enumerate(members)}
        else:
            leaves[name] = value
    return leaves


def tensors_of(call: "Call") -> dict[str, RecordedTensor]:
    return {name: v for name, v in leaves_of(call).items() if isinstance(v, RecordedTensor)}


def dtype_of(call: "Call") -> FloatName:
    """What a case of this call is said to be in."""
    dtypes = (tensor.dtype for tensor in tensors_of(call).values())
    return next((name for dtype in dtypes for name in FLOAT_DTYPES if name == dtype), "float32")


def elements_of(call: "Call") -> int:
    return sum(math.prod(tensor.shape) for tensor in tensors_of(call).values())


def options_of(call: "Call") -> str:
    """What may choose a path through the code, whatever the sizes."""

    def option(leaf: Any) -> object:
        if isinstance(leaf, RecordedTensor):
            return leaf.dtype, len(leaf.shape), leaf.strides is None, leaf.grad
        return bool(leaf) if type(leaf) in (int, float) else leaf

    return repr([(name, option(leaf)) for name, leaf in leaves_of(call).items()])


def identity_of(call: "Call") -> str:
    """All but the tensors' contents, which differ from one run of a program to the next."""

    def form(leaf: Any) -> object:
        is_tensor = isinstance(leaf, RecordedTensor)
        return (leaf.dtype, leaf.shape, leaf.own_strides, leaf.grad) if is_tensor else leaf

    return repr([(name, form(leaf)) for name, leaf in leaves_of(call).items()])


def most_telling(calls: list["Call"]) -> list[int]:
    """Their places: the smallest with each set of options first. Axes of 0 or 1 tell little."""

    def cost(place: int) -> tuple[bool, int]:
        first = next(iter(tensors_of(calls[place]).values()))
        return min(first.shape, default=1) < 2, elements_of(calls[place])

    places, firsts = sorted(range(len(calls)), key=cost), dict[str, int]()
    for place in places:
        firsts.setdefault(options_of(calls[place]), place)
    return list(dict.fromkeys([*firsts.values(), *places]))


def _with_a_tensor(call: "Call") -> "Call":
    if not tensors_of(call):
        raise ValueError("a call needs a tensor among its arguments")
    return call


Call = Annotated[
    dict[Identifier, Value], Field(max_length=MOST_MEMBERS), AfterValidator(_with_a_tensor)
]
Calls = Annotated[list[Call], Field(min_length=1, max_length=limits.RECORDED_CALLS)]
