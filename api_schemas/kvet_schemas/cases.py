"""A case: named choices of sizes, options, dtypes, layouts and kinds of values."""

import math
import zlib
from typing import Annotated, get_args

from pydantic import BeforeValidator, Field

from kvet_schemas import calls, limits
from kvet_schemas.base import Input, unknown
from kvet_schemas.call_sizes import CALL, resized, sizes_of
from kvet_schemas.calls import RecordedTensor
from kvet_schemas.expressions import evaluate
from kvet_schemas.layouts import Layout, arrange, in_order_of, span
from kvet_schemas.names import (
    FLOAT_DTYPES,
    INTEGER_DTYPES,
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
from kvet_schemas.ops import GRAD, LEADING, DimSpec, OpSpec, TensorSpec
from kvet_schemas.solving import Choices, solve

Dims = dict[str, Size | list[Size]]

# For a dimension that `shapes` leaves open because the first input lacks it.
OPEN_SIZE = 48
_ESCAPED = {code: f"\\x{code:02x}" for code in range(32)}  # an id holds no control character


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
    requires_grad: bool | None = Field(
        None, description="From an input function, null for a tensor that never takes a gradient."
    )


def _none_as_word(tensor: object) -> object:
    """TOML has no null."""
    return None if isinstance(tensor, str) and tensor.strip().lower() == "none" else tensor


class Case(Input):
    """A request may leave out all but `shape` or `dims`. The lab gives every field."""

    id: str = Field("", max_length=300, pattern=r"^[^\x00-\x1f]*$")
    shape: Shape = Field([], description="Of the op's first tensor.")
    dtype: FloatDType | None = None
    dims: Dims = Field({}, description="Sizes: a table's dimensions, or those of `draw.size`.")
    scalars: dict[str, Scalar] = Field({}, description="A table's, or those of `draw.choice`.")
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
        return max(map(math.prod, [self.shape, *(t.shape for t in self.tensors.values())]))

    @property
    def input_bytes(self) -> int:
        total = 0
        for tensor in self.tensors.values():
            stored = span(tensor.shape, tensor.strides or []) + (tensor.offset or 0)
            total += max(stored, math.prod(tensor.shape)) * ITEM_BYTES[tensor.dtype or "float32"]
        return total


def complete(op: OpSpec, case: Case) -> Case:
    """`case` with every field filled in. Raises ValueError where it does not fit `op`.

    An input function runs only in a job's process, so its case gets no more than a dtype and an id.
    """
    if case.capture and not op.table:
        kind = "a function" if op.function else "recorded calls"
        raise ValueError(f"a capture needs an op whose inputs are a table, not {kind}")
    if op.calls:
        return _of_a_call(op, case)
    if op.function:
        whole = case.model_copy(update={"dtype": case.dtype or "float32"})
        return whole.model_copy(update={"id": case.id or _label(op, whole)})
    for name in case.dims.keys() & op.derived.keys():
        raise ValueError(f"{name!r} is derived: give the sizes in {op.derived[name]!r} instead")
    _require_known(case, list(op.table), list(op.scalars), op.dim_names)
    dims = _dims(op, case)
    sizes = with_derived(op, dims)
    first = case.inputs.get(op.first)
    first_dtype = next((name for name in FLOAT_DTYPES if first and name == first.dtype), None)
    dtype = case.dtype or first_dtype or "float32"
    inputs: dict[str, TensorCase | None] = {}
    for name, spec in op.table.items():
        tensor = case.inputs.get(name, TensorCase())
        if tensor is None and not spec.optional:
            raise ValueError(f"the input {name!r} is not optional")
        inputs[name] = tensor and _tensor(name, spec, tensor, sizes, dtype)
    whole = Case(
        shape=shape_of(op.table[op.first], sizes),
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


def _require_known(case: Case, inputs: list[str], scalars: list[str], dims: list[str]) -> None:
    for what, given, known in [
        ("input", list(case.inputs), inputs),
        ("scalar", list(case.scalars), scalars),
        ("dimension", list(case.dims), dims),
    ]:
        for name in given:
            if name not in known:
                raise unknown(what, name, known)


def _of_a_call(op: OpSpec, case: Case) -> Case:
    """A case may change a recorded call's sizes and layouts. Its id names what it changed."""
    number = case.scalars.get(CALL, 1)
    if type(number) is not int or not 1 <= number <= len(op.calls):
        raise ValueError(f"`{CALL}` counts the recorded calls from 1 to {len(op.calls)}")
    call, sizes = op.calls[number - 1], sizes_of(op.calls, number - 1)
    recorded = calls.tensors_of(call)
    _require_known(case, list(recorded), [CALL], list(sizes))
    dims = {name: size.nearest(case.dims.get(name, size.value)) for name, size in sizes.items()}
    words = [f"{name}={dims[name]}" for name, size in sizes.items() if dims[name] != size.value]
    axes, inputs = resized(sizes, dims), dict[str, TensorCase | None]()
    for name, tensor in recorded.items():
        shape = [axes.get(f"{name}.{axis}", size) for axis, size in enumerate(tensor.shape)]
        wish = case.inputs.get(name) or TensorCase()
        inputs[name] = laid_out = _as_recorded(tensor, check_shape(shape), wish.layout)
        if laid_out != _as_recorded(tensor, shape, None):
            words.append(f"{name}:{laid_out.layout}")
    whole = Case(dtype=calls.dtype_of(call), dims={**dims}, scalars={CALL: number}, inputs=inputs)
    whole.shape, whole.grad = next(iter(whole.tensors.values())).shape, case.grad
    whole.every_configuration = case.every_configuration
    words += [f"{GRAD}:{trait}" for trait in case.grad.model_dump(exclude_defaults=True).values()]
    words += ["configurations:all"] * case.every_configuration
    first = ["x".join(map(str, whole.shape)) or "scalar", SHORT_DTYPE[calls.dtype_of(call)]]
    whole.id = case.id or _as_id([*first, f"{CALL}={number}", *words])
    return whole


def _as_recorded(tensor: RecordedTensor, shape: list[int], layout: Layout | None) -> TensorCase:
    strides = tensor.own_strides
    own = strides if shape == tensor.shape else in_order_of(strides, shape), 0
    memory = arrange(layout, shape) if layout else own
    named = (name for name in get_args(Layout) if arrange(name, shape) == memory)
    return TensorCase(
        dtype=tensor.dtype, shape=shape, layout=next(named, None), strides=memory[0],
        offset=memory[1], requires_grad=tensor.grad or None,
    )  # fmt: skip


def with_derived(op: OpSpec, dims: Dims) -> Dims:
    sizes = dict(dims)
    for name, expression in op.derived.items():
        sizes[name] = evaluate(expression, sizes)
    return sizes


def shape_of(spec: TensorSpec, dims: Dims) -> list[int]:
    shape: list[int] = []
    for axis in spec.axes:
        size = int(axis) if axis.isdigit() else dims[axis] if axis in dims else evaluate(axis, dims)
        shape += size if isinstance(size, list) else [size]
    if min(shape, default=0) < 0:
        raise ValueError(f"{spec.shape!r} comes to {shape}, and a size cannot be negative")
    return check_shape(shape)


def dims_in(spec: TensorSpec, shape: list[int]) -> Dims:
    """The dimensions that one input's shape gives."""
    fixed = [axis for axis in spec.axes if axis != LEADING]
    split = max(len(shape) - len(fixed), 0)
    read: Dims = {LEADING: shape[:split], **dict(zip(fixed, shape[split:], strict=False))}
    return {dim: size for dim, size in read.items() if dim in spec.axes and _is_name(dim)}


def _is_name(axis: str) -> bool:
    return axis == LEADING or axis.isidentifier()


def _dims(op: OpSpec, case: Case) -> Dims:
    if not case.shape and not case.dims and op.dim_names:
        raise ValueError("a case needs a `shape` or `dims`")
    for dim, size in case.dims.items():
        if isinstance(size, list) != (dim == LEADING):
            raise ValueError(f"{dim!r} takes {'a list of sizes' if dim == LEADING else 'a size'}")
    spec = op.table[op.first]
    dims: Dims = {
        dim: [] if dim == LEADING else op.nearest_size(dim, OPEN_SIZE) for dim in op.dim_names
    }
    read = dims_in(spec, case.shape) if case.shape else {}
    known = {dim: size for dim, size in read.items() if dim in dims} | case.dims
    dims |= known
    if not case.shape or shape_of(spec, with_derived(op, dims)) == case.shape:
        return dims
    given = f" with dims {case.dims}" if case.dims else ""
    misfit = f"shape {case.shape} does not fit {op.first}: {spec.shape!r}{given}"
    if not (
        free := [dim for axis in spec.axes for dim in op.dims_behind(axis) if dim not in known]
    ):
        raise ValueError(misfit)
    try:
        return _solved(op, case.shape, dims, free)
    except ValueError as error:
        raise ValueError(f"{misfit}: {error}") from None


def _solved(op: OpSpec, shape: list[int], dims: Dims, free: list[str]) -> Dims:
    def changed(choices: Choices) -> Dims:
        return dims | {dim: size for dim, size in choices.items() if isinstance(size, int)}

    def shape_with(choices: Choices) -> list[int] | None:
        try:
            return shape_of(op.table[op.first], with_derived(op, changed(choices)))
        except ValueError:
            return None

    allowed = {dim: op.dims.get(dim, DimSpec()).allowed for dim in free}
    start: Choices = {dim: op.nearest_size(dim, 1) for dim in free}
    return changed(solve(shape, shape_with, start, allowed))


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
    if (dtype in INTEGER_DTYPES) == spec.is_float:
        raise ValueError(f"{name} cannot be {dtype}")
    return TensorCase(
        dtype=dtype,
        shape=shape,
        layout=layout if (strides, offset) == named else None,
        strides=strides,
        offset=offset,
        values=given.values,
        requires_grad=spec.takes_gradient and given.requires_grad is not False,
    )


def _label(op: OpSpec, case: Case) -> str:
    """The shape and dtype, then the choices that they do not show."""
    dtype = SHORT_DTYPE[case.dtype or "float32"]
    shown = op.table[op.first].axes if op.table else []
    sizes = [f"{dim}={size}" for dim, size in case.dims.items() if dim not in shown]
    # Only an input function knows which of its options are the usual ones, so all are shown.
    usual = {name: values[:1] for name, values in op.scalars.items()}
    options = [f"{n}={value}" for n, value in case.scalars.items() if [value] != usual.get(n)]
    words = ["x".join(map(str, case.shape)) or ("" if op.function else "scalar"), dtype, *sizes]
    for name, tensor in case.inputs.items():
        traits = _traits(op.table.get(name), tensor, case) if tensor else ["none"]
        words += [f"{name}:{trait}" for trait in traits]
    incoming = "incoming" if GRAD in case.inputs else GRAD
    words += [f"{incoming}:{t}" for t in case.grad.model_dump(exclude_defaults=True).values()]
    words += options
    if case.autocast:
        words.append(f"autocast:{SHORT_DTYPE[case.autocast]}")
    if case.every_configuration:
        words.append("configurations:all")
    if case.capture:
        words.append(f"from {case.capture}")
    return _as_id(words)


def _as_id(words: list[str]) -> str:
    label = " ".join(" ".join(words).split()).translate(_ESCAPED)
    return label if len(label) <= 300 else f"{label[:290]}~{zlib.crc32(label.encode()):08x}"


def _traits(spec: TensorSpec | None, tensor: TensorCase, case: Case) -> list[str]:
    traits = []
    if spec and tensor.dtype and tensor.dtype != (spec.dtype or case.dtype):
        traits.append(SHORT_DTYPE.get(tensor.dtype, tensor.dtype))
    if tensor.layout != "contiguous" and (tensor.layout or tensor.strides is not None):
        strides = ",".join(map(str, tensor.strides or []))
        traits.append(tensor.layout or f"strides({strides})+{tensor.offset}")
    if tensor.values != "normal":
        traits.append(tensor.values)
    if tensor.requires_grad is False and (spec is None or spec.takes_gradient):
        traits.append("frozen")
    return traits
