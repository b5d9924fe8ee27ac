"""A case: one set of sizes, dtypes, layouts and scalars for an op."""

import math
import zlib
from typing import Annotated

from pydantic import BeforeValidator, Field

from kvet_schemas import limits
from kvet_schemas.base import Input, unknown
from kvet_schemas.layouts import arrange, span
from kvet_schemas.names import (
    FLOAT_DTYPES,
    ITEM_BYTES,
    SHORT_DTYPE,
    DType,
    FloatDType,
    LayoutName,
    Scalar,
    Shape,
    Size,
    Values,
    check_shape,
)
from kvet_schemas.ops import GRAD, LEADING, OpSpec, TensorSpec

Dims = dict[str, Size | list[Size]]

# For a dimension that `shapes` leaves open because the first input lacks it.
OPEN_SIZE = 48


class GradCase(Input):
    """The incoming gradient. Its shape and dtype are the output's."""

    layout: LayoutName = "contiguous"
    values: Values = "normal"


class TensorCase(Input):
    dtype: DType | None = None
    shape: Shape = []
    layout: LayoutName | None = Field(None, description="Null where no name fits the strides.")
    strides: Annotated[list[Size], Field(max_length=limits.RANK)] | None = None
    offset: Size | None = None
    values: Values = "normal"
    requires_grad: bool | None = None


def _none_as_word(tensor: object) -> object:
    """TOML has no null."""
    return None if isinstance(tensor, str) and tensor.strip().lower() == "none" else tensor


class Case(Input):
    """A request may leave out all but `shape` or `dims`. The lab gives every field."""

    id: str = Field("", max_length=300, pattern=r"^[^\x00-\x1f]*$")
    shape: Shape = Field([], description="Of the op's first input.")
    dtype: FloatDType | None = None
    dims: Dims = {}
    scalars: dict[str, Scalar] = {}
    inputs: dict[str, Annotated[TensorCase | None, BeforeValidator(_none_as_word)]] = {}
    grad: GradCase = GradCase()
    autocast: FloatDType | None = None
    every_configuration: bool = Field(False, description="Of autotuning is judged, as in `deep`.")
    capture: str | None = Field(
        None, max_length=200, description="The one of the request's `captures` with its values."
    )

    @property
    def tensors(self) -> dict[str, TensorCase]:
        return {name: tensor for name, tensor in self.inputs.items() if tensor}

    @property
    def elements(self) -> int:
        """Of the largest input."""
        return max(math.prod(tensor.shape) for tensor in self.tensors.values())

    @property
    def input_bytes(self) -> int:
        total = 0
        for tensor in self.tensors.values():
            stored = span(tensor.shape, tensor.strides or []) + (tensor.offset or 0)
            total += max(stored, math.prod(tensor.shape)) * ITEM_BYTES[tensor.dtype or "float32"]
        return total


def complete(op: OpSpec, case: Case) -> Case:
    """`case` with every field filled in. Raises ValueError where it does not fit `op`."""
    for what, given, known in [
        ("input", list(case.inputs), list(op.inputs)),
        ("scalar", list(case.scalars), list(op.scalars)),
        ("dimension", list(case.dims), op.dim_names),
    ]:
        for name in given:
            if name not in known:
                raise unknown(what, name, known)
    dims = _dims(op, case)
    first = case.inputs.get(op.first)
    first_dtype = next((name for name in FLOAT_DTYPES if first and name == first.dtype), None)
    dtype = case.dtype or first_dtype or "float32"
    inputs: dict[str, TensorCase | None] = {}
    for name, spec in op.inputs.items():
        tensor = case.inputs.get(name, TensorCase())
        if tensor is None and not spec.optional:
            raise ValueError(f"the input {name!r} is not optional")
        inputs[name] = tensor and _tensor(name, spec, tensor, dims, dtype)
    whole = Case(
        shape=shape_of(op.inputs[op.first], dims),
        dtype=dtype,
        dims=dims,
        scalars={name: values[0] for name, values in op.scalars.items()} | case.scalars,
        inputs=inputs,
        grad=case.grad,
        autocast=case.autocast,
        every_configuration=case.every_configuration,
        capture=case.capture,
    )
    whole.id = case.id or _label(op, whole)
    return whole


def shape_of(spec: TensorSpec, dims: Dims) -> list[int]:
    shape: list[int] = []
    for axis in spec.axes:
        size = int(axis) if axis.isdigit() else dims[axis]
        shape += size if isinstance(size, list) else [size]
    return check_shape(shape)


def dims_in(spec: TensorSpec, shape: list[int]) -> Dims:
    """The dimensions that one input's shape gives."""
    fixed = [axis for axis in spec.axes if axis != LEADING]
    split = max(len(shape) - len(fixed), 0)
    read: Dims = {LEADING: shape[:split], **dict(zip(fixed, shape[split:], strict=False))}
    return {dim: size for dim, size in read.items() if dim in spec.axes and not dim.isdigit()}


def _dims(op: OpSpec, case: Case) -> Dims:
    if not case.shape and not case.dims:
        raise ValueError("a case needs a `shape` or `dims`")
    for dim, size in case.dims.items():
        if isinstance(size, list) != (dim == LEADING):
            raise ValueError(f"{dim!r} takes {'a list of sizes' if dim == LEADING else 'a size'}")
    spec = op.inputs[op.first]
    dims: Dims = {
        dim: [] if dim == LEADING else op.nearest_size(dim, OPEN_SIZE) for dim in op.dim_names
    }
    if case.shape:
        dims |= dims_in(spec, case.shape)
    dims |= case.dims
    if case.shape and shape_of(spec, dims) != case.shape:
        given = f" with dims {case.dims}" if case.dims else ""
        raise ValueError(f"shape {case.shape} does not fit {op.first}: {spec.shape!r}{given}")
    return dims


def _tensor(name: str, spec: TensorSpec, given: TensorCase, dims: Dims, dtype: DType) -> TensorCase:
    shape = shape_of(spec, dims)
    if given.shape and given.shape != shape:
        raise ValueError(f"{name} has shape {given.shape}, but the case's dims make it {shape}")
    layout = given.layout or "contiguous"
    named = arrange(layout, shape)
    strides = named[0] if given.strides is None else given.strides
    offset = named[1] if given.offset is None else given.offset
    if len(strides) != len(shape):
        raise ValueError(f"{name} has rank {len(shape)} but {len(strides)} strides")
    if span(shape, strides) + offset > limits.ELEMENTS:
        raise ValueError(f"{name} spans more than the limit of {limits.ELEMENTS:,} elements")
    dtype = given.dtype or spec.dtype or dtype
    if (dtype in FLOAT_DTYPES) != spec.is_float:
        raise ValueError(f"{name} cannot be {dtype}")
    return TensorCase(
        dtype=dtype,
        shape=shape,
        layout=layout if (strides, offset) == named else None,
        strides=strides,
        offset=offset,
        values=given.values,
        requires_grad=spec.is_float and spec.grad and given.requires_grad is not False,
    )


def _label(op: OpSpec, case: Case) -> str:
    """The shape and dtype, then whatever is not as usual."""
    words = ["x".join(map(str, case.shape)) or "scalar", SHORT_DTYPE[case.dtype or "float32"]]
    shown = op.inputs[op.first].axes
    words += [f"{dim}={size}" for dim, size in case.dims.items() if dim not in shown]
    for name, tensor in case.inputs.items():
        traits = _traits(op.inputs[name], tensor, case) if tensor else ["none"]
        words += [f"{name}:{trait}" for trait in traits]
    words += [f"{GRAD}:{trait}" for trait in case.grad.model_dump(exclude_defaults=True).values()]
    words += [f"{name}={v}" for name, v in case.scalars.items() if v != op.scalars[name][0]]
    if case.autocast:
        words.append(f"autocast:{SHORT_DTYPE[case.autocast]}")
    if case.every_configuration:
        words.append("configurations:all")
    if case.capture:
        words.append(f"from {case.capture}")
    label = " ".join(" ".join(words).split())
    return label if len(label) <= 300 else f"{label[:290]}~{zlib.crc32(label.encode()):08x}"


def _traits(spec: TensorSpec, tensor: TensorCase, case: Case) -> list[str]:
    traits = []
    if tensor.dtype and tensor.dtype != (spec.dtype or case.dtype):
        traits.append(SHORT_DTYPE.get(tensor.dtype, tensor.dtype))
    if tensor.layout != "contiguous":
        strides = ",".join(map(str, tensor.strides or []))
        traits.append(tensor.layout or f"strides({strides})+{tensor.offset}")
    if tensor.values != "normal":
        traits.append(tensor.values)
    if spec.is_float and spec.grad and not tensor.requires_grad:
        traits.append("frozen")
    return traits
