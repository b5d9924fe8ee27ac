"""An op as data: its inputs, dimensions, scalars and reference."""

import math
import re
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from kvet_schemas import limits
from kvet_schemas.base import Input, added, unknown
from kvet_schemas.calls import Call, Calls
from kvet_schemas.expressions import names_in
from kvet_schemas.names import INTEGER_DTYPES, DType, Identifier, Listed, Scalar, Size
from kvet_schemas.sources import NO_REFERENCE, Entry, Reference

LEADING = "..."
GRAD = "grad"  # the incoming gradient, in `layouts` and in captures

Expression = Annotated[str, Field(max_length=200)]
NonFinite = Literal["-inf", "inf", "nan"]  # JSON has no such numbers


class TensorSpec(Input):
    shape: str = Field(max_length=200, description='Dimensions, as in "... N" or "M 2*N".')
    dtype: DType | None = Field(None, description="Fixed dtype; by default the case's.")
    own_dtype: bool = Field(False, description="May be float32 beside half-precision inputs.")
    optional: bool = Field(False, description="May be None.")
    grad: bool = Field(True, description="Whether a float input takes a gradient.")
    low: float | None = Field(None, ge=-(2**62), le=2**62, description="Least value.")
    high: Annotated[float, Field(ge=-(2**62), le=2**62)] | Expression | None = Field(
        None, description="Values stay below this number, dimension or expression."
    )
    special: Annotated[int, Field(ge=-(2**62), le=2**62)] | NonFinite | None = Field(
        None, description="A value to mix in, such as an ignored label, or a mask's `-inf`."
    )
    aliases: list[Identifier] = Field([], description="Other names that candidates give it.")
    unique: bool = added(False, description="No integer comes twice.")

    @model_validator(mode="before")
    @classmethod
    def _from_shape(cls, data: Any) -> Any:
        return {"shape": data} if isinstance(data, str) else data

    @field_validator("special", mode="wrap")
    @classmethod
    def _read_special(cls, special: Any, read: ValidatorFunctionWrapHandler) -> Any:
        with suppress(TypeError, ValueError, OverflowError):
            if not math.isfinite(number := float(special)):
                return str(number)
        with suppress(ValueError):
            return read(special)
        raise ValueError("it takes a whole number up to 2^62, or -inf, inf or nan")

    @field_validator("shape")
    @classmethod
    def _check_axes(cls, shape: str) -> str:
        shape = shape.replace("\N{HORIZONTAL ELLIPSIS}", LEADING)
        shape = re.sub(r"\s*([-+*/])\s*|(\()\s*|\s*(\))", r"\1\2\3", shape)
        axes = shape.replace(",", " ").split()
        for axis in axes[axes[:1] == [LEADING] :]:
            try:
                _dims_in(axis if axis != LEADING else "")
            except ValueError:
                raise ValueError(
                    f"{axis!r} is not a dimension: use names, sizes, + - * // or a first '...'"
                ) from None
        return " ".join(axes)

    @property
    def axes(self) -> list[str]:
        return self.shape.split()

    @property
    def is_float(self) -> bool:
        return self.dtype not in INTEGER_DTYPES

    @property
    def takes_gradient(self) -> bool:
        return self.is_float and self.grad and not str(self.dtype).startswith("float8")


class DimSpec(Input):
    min: Size = 0
    max: Size = limits.ELEMENTS
    multiple_of: Size = Field(1, ge=1)
    values: list[Size] = added([], max_length=64, description="The only sizes that it takes.")
    equals: Expression | None = added(None, description='Derives it, as in "kv_heads * group".')

    @model_validator(mode="before")
    @classmethod
    def _from_short_forms(cls, data: Any) -> Any:
        if isinstance(data, str):
            return {"equals": data}
        if data == []:
            raise ValueError("a set of sizes needs at least one")
        data = [data] if isinstance(data, int) else data
        return {"values": data} if isinstance(data, list) else data

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.max // self.multiple_of * self.multiple_of < self.min:
            raise ValueError(f"no multiple of {self.multiple_of} lies in {self.min}..{self.max}")
        bounded = (self.min, self.max, self.multiple_of) != (0, limits.ELEMENTS, 1)
        if bounded + bool(self.values) + (self.equals is not None) > 1:
            raise ValueError("a dimension has bounds, `values` or `equals`, and only one of them")
        return self

    @property
    def allowed(self) -> range | list[int]:
        return self.values or range(self.nearest(0), self.max + 1, self.multiple_of)

    def nearest(self, size: int) -> int:
        if self.values:
            return min((v for v in self.values if v >= size), default=max(self.values))
        step = self.multiple_of
        return min(-(-max(size, self.min) // step) * step, self.max // step * step)


ScalarValues = Annotated[
    list[Scalar],
    BeforeValidator(lambda values: values if isinstance(values, list) else [values]),
    Field(min_length=1, max_length=8),
]


Table = Annotated[dict[Identifier, TensorSpec], Field(min_length=1, max_length=limits.INPUTS)]
_TABLE: TypeAdapter[Table] = TypeAdapter(Table)
_ENTRY: TypeAdapter[Entry] = TypeAdapter(Entry)
_CALLS: TypeAdapter[Calls] = TypeAdapter(Calls)


class OpSpec(Input):
    name: str = Field("custom", pattern=r"^[\w.-]{1,60}$")
    description: str = Field("", max_length=500)
    inputs: Table | Entry | Calls = Field(
        description="A table of tensors, an input function, or a list of recorded calls."
    )
    scalars: dict[Identifier, ScalarValues] = Field(
        {}, max_length=limits.INPUTS, description="Values to try; the first is the usual one."
    )
    scalar_aliases: dict[Identifier, list[Identifier]] = {}
    aliases: dict[Identifier, Annotated[list[Identifier], Listed]] = added(
        {}, description="Other names that candidates give an argument."
    )
    dims: dict[Identifier, DimSpec] = Field(
        {}, description="For a dimension: bounds, a list of sizes, or an expression."
    )
    mutates: Annotated[list[str], Listed] = Field([], description="Inputs that the op writes.")
    independent: Annotated[list[str], Listed] = Field(
        [], description="Dimensions whose slices do not affect each other's outputs."
    )
    reference: Reference = Field(description="The op in plain PyTorch, or `none`.")
    implementation: Entry | None = Field(None, description="Checked when a job has no candidate.")

    @field_validator("inputs", mode="wrap")
    @classmethod
    def _read_inputs(cls, inputs: Any, _: ValidatorFunctionWrapHandler) -> Any:
        # Left to itself, the union would report each mistake once for each of its members.
        if isinstance(inputs, list):
            return _CALLS.validate_python(inputs)
        return (_ENTRY if isinstance(inputs, str) else _TABLE).validate_python(inputs)

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if self.table:
            self._check_dims()
            self._check_table()
        elif self.calls:
            self._check_calls()
        elif self.scalars or self.dims:
            key = "scalars" if self.scalars else "dims"
            raise ValueError(
                f"an op with an input function has no `{key}`: the function draws them"
            )
        return self

    def _check_calls(self) -> None:
        for key in ("scalars", "dims", "independent"):
            if getattr(self, key):
                raise ValueError(f"an op with recorded calls has no `{key}`")
        known = list(dict.fromkeys(name for call in self.calls for name in call))
        for name in self.mutates:
            if name not in known:
                raise unknown("input", name, known)

    def _check_dims(self) -> None:
        known = list(dict.fromkeys([*self.dim_names, *self.derived]))
        bounds = [spec.high for spec in self.table.values() if isinstance(spec.high, str)]
        named = [name for text in (*bounds, *self.derived.values()) for name in names_in(text)]
        for dim in [*self.dims, *self.independent, *named]:
            if dim not in known:
                raise unknown("dimension", dim, known)

    def _check_table(self) -> None:
        for name in self.mutates:
            if name not in self.table:
                raise unknown("input", name, self.table)
        if clash := self.table.keys() & self.scalars.keys():
            raise ValueError(f"the input name {min(clash)!r} is taken")
        for name, spec in self.table.items():
            if not spec.is_float and spec.dtype != "bool" and spec.high is None:
                raise ValueError(f"the integer input {name!r} needs `high`, a number or dimension")
            if isinstance(spec.high, float) and spec.high <= (spec.low or 0):
                raise ValueError(f"`high` of {name!r} must lie above its `low`")
            if isinstance(spec.special, str) and not spec.is_float:
                raise ValueError(f"the integer input {name!r} cannot hold {spec.special}")
            if spec.unique and spec.is_float:
                raise ValueError(f"{name!r} cannot be `unique`: that is for integers")
        if self.table[self.first].optional or not self.table[self.first].axes:
            raise ValueError("the first input gives a case its shape: it needs one, and a value")

    @property
    def function(self) -> str | None:
        """The entry of its input function, if it has one."""
        return self.inputs if isinstance(self.inputs, str) else None

    @property
    def table(self) -> dict[str, TensorSpec]:
        """Empty if its inputs are of another kind."""
        return self.inputs if isinstance(self.inputs, dict) else {}

    @property
    def calls(self) -> list[Call]:
        return self.inputs if isinstance(self.inputs, list) else []

    @property
    def has_reference(self) -> bool:
        return self.reference != NO_REFERENCE

    @property
    def first(self) -> str:
        return next(iter(self.table))

    @property
    def dim_names(self) -> list[str]:
        """Those that a case chooses. Derived ones follow from them."""
        axes = (axis for spec in self.table.values() for axis in spec.axes)
        return list(dict.fromkeys(dim for axis in axes for dim in self.dims_behind(axis)))

    @property
    def derived(self) -> dict[str, str]:
        """Each derived dimension's expression, after those of the ones that it names."""
        given = {name: dim.equals for name, dim in self.dims.items() if dim.equals}
        try:
            needs = {name: names_in(expression) for name, expression in given.items()}
            return {n: given[n] for n in TopologicalSorter(needs).static_order() if n in given}
        except CycleError as error:
            raise ValueError(f"{error.args[1][0]!r} is derived from itself") from None

    def dims_behind(self, axis: str) -> list[str]:
        """The chosen dimensions that one axis of a shape depends on."""
        behind: dict[str, list[str]] = {}

        def expanded(text: str) -> list[str]:
            return list(dict.fromkeys(d for n in _dims_in(text) for d in behind.get(n, [n])))

        for name, expression in self.derived.items():
            behind[name] = expanded(expression)
        return expanded(axis)

    def nearest_size(self, dim: str, size: int) -> int:
        return self.dims[dim].nearest(size) if dim in self.dims else size


def _dims_in(axis: str) -> list[str]:
    is_size = axis.isascii() and axis.isdigit()
    return [] if is_size else [axis] if axis == LEADING else names_in(axis)
