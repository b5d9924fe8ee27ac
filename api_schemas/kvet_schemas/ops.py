"""An op as data: its inputs, dimensions, scalars and reference."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from kvet_schemas import limits
from kvet_schemas.base import Input, unknown
from kvet_schemas.names import FLOAT_DTYPES, DType, Identifier, Listed, Scalar, Size
from kvet_schemas.sources import Entry

LEADING = "..."
GRAD = "grad"


class TensorSpec(Input):
    shape: str = Field(max_length=200, description='Dimensions, as in "... N" or "M 4".')
    dtype: DType | None = Field(None, description="Fixed dtype; by default the case's.")
    own_dtype: bool = Field(False, description="May be float32 beside half-precision inputs.")
    optional: bool = Field(False, description="May be None.")
    grad: bool = Field(True, description="Whether a float input takes a gradient.")
    low: float | None = Field(None, ge=-(2**62), le=2**62, description="Least value.")
    high: Annotated[float, Field(ge=-(2**62), le=2**62)] | Identifier | None = Field(
        None, description="Values stay below this number or dimension."
    )
    special: int | None = Field(
        None, ge=-(2**62), le=2**62, description="A value to mix in, such as an ignored label."
    )
    aliases: list[Identifier] = Field([], description="Other names that candidates give it.")

    @model_validator(mode="before")
    @classmethod
    def _from_shape(cls, data: Any) -> Any:
        return {"shape": data} if isinstance(data, str) else data

    @field_validator("shape")
    @classmethod
    def _check_axes(cls, shape: str) -> str:
        axes = shape.replace(",", " ").replace("\N{HORIZONTAL ELLIPSIS}", LEADING).split()
        for position, axis in enumerate(axes):
            is_size = axis.isascii() and axis.isdigit()
            if not (axis.isidentifier() or is_size or (axis == LEADING and position == 0)):
                raise ValueError(f"{axis!r} is not a dimension: use names, sizes or a first '...'")
        return " ".join(axes)

    @property
    def axes(self) -> list[str]:
        return self.shape.split()

    @property
    def is_float(self) -> bool:
        return self.dtype is None or self.dtype in FLOAT_DTYPES


class DimSpec(Input):
    min: Size = 0
    max: Size = limits.ELEMENTS
    multiple_of: Size = Field(1, ge=1)

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.max // self.multiple_of * self.multiple_of < self.min:
            raise ValueError(f"no multiple of {self.multiple_of} lies in {self.min}..{self.max}")
        return self

    def nearest(self, size: int) -> int:
        step = self.multiple_of
        return min(-(-max(size, self.min) // step) * step, self.max // step * step)


ScalarValues = Annotated[
    list[Scalar],
    BeforeValidator(lambda values: values if isinstance(values, list) else [values]),
    Field(min_length=1, max_length=8),
]


class OpSpec(Input):
    name: str = Field("custom", pattern=r"^[\w.-]{1,60}$")
    description: str = Field("", max_length=500)
    inputs: dict[Identifier, TensorSpec] = Field(min_length=1, max_length=limits.INPUTS)
    scalars: dict[Identifier, ScalarValues] = Field(
        {}, max_length=limits.INPUTS, description="Values to try; the first is the usual one."
    )
    scalar_aliases: dict[Identifier, list[Identifier]] = {}
    dims: dict[Identifier, DimSpec] = Field({}, description="Bounds on generated sizes.")
    mutates: Annotated[list[str], Listed] = Field([], description="Inputs that the op writes.")
    independent: Annotated[list[str], Listed] = Field(
        [], description="Dimensions whose slices do not affect each other's outputs."
    )
    reference: Entry = Field(description="The op in plain PyTorch.")
    implementation: Entry | None = Field(None, description="Checked when a job has no candidate.")

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        bounds = [spec.high for spec in self.inputs.values() if isinstance(spec.high, str)]
        for dim in [*self.dims, *self.independent, *bounds]:
            if dim not in self.dim_names:
                raise unknown("dimension", dim, self.dim_names)
        for name in self.mutates:
            if name not in self.inputs:
                raise unknown("input", name, self.inputs)
        if clash := (self.inputs.keys() & self.scalars.keys()) | (self.inputs.keys() & {GRAD}):
            raise ValueError(f"the input name {min(clash)!r} is taken")
        for name, spec in self.inputs.items():
            if not spec.is_float and spec.dtype != "bool" and spec.high is None:
                raise ValueError(f"the integer input {name!r} needs `high`, a number or dimension")
            if isinstance(spec.high, float) and spec.high <= (spec.low or 0):
                raise ValueError(f"`high` of {name!r} must lie above its `low`")
        if self.inputs[self.first].optional or not self.inputs[self.first].axes:
            raise ValueError("the first input gives a case its shape: it needs one, and a value")
        return self

    @property
    def first(self) -> str:
        return next(iter(self.inputs))

    @property
    def dim_names(self) -> list[str]:
        axes = (axis for spec in self.inputs.values() for axis in spec.axes)
        return list(dict.fromkeys(axis for axis in axes if not axis.isdigit()))

    def nearest_size(self, dim: str, size: int) -> int:
        return self.dims[dim].nearest(size) if dim in self.dims else size
