"""Fills in a case from the captured tensors that it names."""

import base64
import binascii
from collections.abc import Callable

from pydantic import ValidationError

from kvet_schemas.base import explain, unknown
from kvet_schemas.captures import Capture, read_capture
from kvet_schemas.cases import Case, Dims, TensorCase, dims_in
from kvet_schemas.ops import GRAD, OpSpec


def decoded(encoded: str) -> Capture:
    return read_capture(base64.b64decode(encoded, validate=True))


def described(op: OpSpec, case: Case, read: Callable[[], Capture]) -> Case:
    """What the case says itself goes before what the file says."""
    try:
        return _described(op, case, read)
    except binascii.Error:
        cause = "it is not base64"
    except ValidationError as error:
        cause = "; ".join(explain(error.errors()))
    except ValueError as error:
        cause = str(error)
    raise ValueError(f"the capture {case.capture!r} cannot be used: {cause}")


def _described(op: OpSpec, case: Case, read: Callable[[], Capture]) -> Case:
    if not op.table:
        raise ValueError("it needs an op whose inputs are a table, not a function")
    capture = read()
    for name in capture.tensors:
        if name not in (*op.table, GRAD):
            raise unknown("tensor", name, [*op.table, GRAD])
    dims: Dims = {}
    inputs: dict[str, TensorCase | None] = {}
    for name, stored in capture.tensors.items():
        fields = {key: value for key, value in vars(stored).items() if key != "data"}
        tensor = TensorCase.model_validate(fields)
        if tensor.strides is not None and len(tensor.strides) != len(tensor.shape):
            raise ValueError(f"{name} has rank {len(tensor.shape)} but other strides")
        if name in op.table:
            inputs[name] = tensor
            dims = dims_in(op.table[name], tensor.shape) | dims
    if not inputs:
        raise ValueError(f"it holds none of {', '.join(op.table)}")
    values = capture.values
    inputs |= dict.fromkeys(name for name in op.table if values.get(name, False) is None)
    # Derived sizes are solved for, from the first input's shape.
    first = inputs.get(op.first)
    is_plain = all(op.dims_behind(axis) in ([], [axis]) for axis in op.table[op.first].axes)
    found = {
        "shape": case.shape or (first.shape if first and not is_plain else []),
        "dims": {dim: size for dim, size in dims.items() if dim in op.dim_names} | case.dims,
        "inputs": inputs | case.inputs,
        "scalars": {name: v for name, v in values.items() if name not in inputs} | case.scalars,
    }
    return Case.model_validate(dict(case) | found)
