"""What a request may use that the first release cannot read.

Each slot lists the features that its worker knows, so that a job goes to no worker that is too old
for it. Their names are part of the API.
"""

from collections.abc import Iterator
from typing import get_args

from pydantic import BaseModel

from kvet_schemas import nonfinite
from kvet_schemas.builtin_ops import BUILTIN_OPS
from kvet_schemas.cases import Case, GradCase, TensorCase
from kvet_schemas.findings import Kind
from kvet_schemas.modes import GROUPS, MODES
from kvet_schemas.names import ITEM_BYTES, ValuesName
from kvet_schemas.ops import GRAD, LEADING, DimSpec, NonFinite, OpSpec, TensorSpec
from kvet_schemas.requests import Candidate, Intent, JobRequest, Origin, Waiver
from kvet_schemas.sources import NO_REFERENCE

FUNCTION, EXPRESSION, NAMED_GRAD = "an input function", "an expression", "an input named grad"
CALLS, UNREFERENCED = "recorded calls", "no reference"
NONFINITE = "an infinite or NaN argument"

_MODELS: list[type[BaseModel]] = [JobRequest, Candidate, Intent, Waiver, Origin]
_MODELS += [OpSpec, TensorSpec, DimSpec, Case, TensorCase, GradCase]
# For a field that takes a name: today's names, and those of the first release.
_NAMES = {
    "op": ([op.name for op in BUILTIN_OPS.values()], "rmsnorm layernorm softmax swiglu"),
    "dtype": (list(ITEM_BYTES), "float32 float16 bfloat16 int64 int32 int16 int8 uint8 bool"),
    "values": (
        list(get_args(ValuesName)),
        "normal shifted large tiny negative distant masked zeros identical",
    ),
    "modes": (
        [*MODES, *GROUPS],
        "bounds eager memcheck racecheck initcheck synccheck opcheck export dynamo aot_eager "
        "inductor pipeline cudagraph bench sanitizer tracing all",
    ),
    "kind": (
        list(get_args(Kind)),
        "bad_candidate out_of_bounds misaligned race bad_barrier uninitialized bad_registration "
        "input_mutated aliased_output crash timeout exception trace_failure wrong_output "
        "wrong_gradient refused regression recompilation not_traceable",
    ),
    "special": (list(get_args(NonFinite)), ""),
}
_NAMES["mode"] = _NAMES["modes"]

FEATURES = frozenset(
    [FUNCTION, EXPRESSION, NAMED_GRAD, NONFINITE, CALLS, UNREFERENCED]
    + [
        f"{m.__name__}.{name}"
        for m in _MODELS
        for name, f in m.model_fields.items()
        if f.exclude_if
    ]
    + [
        f"{field} {name}"
        for field, (today, released) in _NAMES.items()
        for name in set(today) - set(released.split())
    ]
)


def features_of(request: JobRequest) -> list[str]:
    return sorted(FEATURES.intersection(_traits(request)))


def _traits(part: BaseModel) -> Iterator[str]:
    """Everything that this part of a request uses, old or new."""
    for name, field in type(part).model_fields.items():
        if (value := getattr(part, name)) == field.default:
            continue
        yield f"{type(part).__name__}.{name}"
        if name in ("args", "scalars", "sizes") and nonfinite.is_in(value):
            yield NONFINITE
        if name == "reference" and value == NO_REFERENCE:
            yield UNREFERENCED
        items = list(value.values()) if isinstance(value, dict) else value
        for item in items if isinstance(items, list) else [items]:
            if isinstance(item, BaseModel):
                yield from _traits(item)
            elif name in _NAMES:
                yield f"{name} {item}"
    if isinstance(part, OpSpec) and part.function:
        yield FUNCTION
    if isinstance(part, OpSpec) and part.calls:
        yield CALLS
    if isinstance(part, OpSpec) and GRAD in part.table:
        yield NAMED_GRAD
    if isinstance(part, TensorSpec) and _has_expression(part):
        yield EXPRESSION


def _has_expression(tensor: TensorSpec) -> bool:
    plain = all(axis == LEADING or axis.isidentifier() or axis.isdigit() for axis in tensor.axes)
    return not plain or (isinstance(tensor.high, str) and not tensor.high.isidentifier())
