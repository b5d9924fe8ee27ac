"""FlashInfer-Bench and SOL-ExecBench: a definition in JSON, and workloads in JSON Lines.

They share one form. FlashInfer-Bench wraps each workload in a trace, and SOL-ExecBench does not.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, StrictBool, StrictFloat, StrictInt

from kvet_schemas import limits
from kvet_schemas.base import Model, unknown
from kvet_schemas.expressions import evaluate, names_in
from kvet_schemas.names import Size, check_shape
from kvet_schemas.problems.statement import FormatName, OwnCase, Statement, case_name, validated
from kvet_schemas.sources import clean_path

ENTRY = "run"
REFERENCE = "reference.py"
MOST_CHARACTERS = 2**21  # of all that is parsed

_Name = Annotated[str, Field(min_length=1, max_length=200)]
_DType = Literal[
    "float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1",
    "float4_e2m1fn_x2", "int64", "int32", "int16", "int8", "uint8", "bool",
]  # fmt: skip


class _Axis(Model):
    type: Literal["const", "var", "expr"]
    value: Size | None = None
    expression: _Name | None = None


class _Tensor(Model):
    shape: Annotated[list[_Name], Field(max_length=limits.RANK)] | None
    dtype: _DType
    description: str | None = None


class _Definition(Model):
    name: _Name
    op_type: str | None = None
    axes: dict[_Name, _Axis] = Field(max_length=256)
    inputs: dict[_Name, _Tensor] = Field(min_length=1, max_length=256)
    outputs: dict[_Name, _Tensor] = Field(min_length=1, max_length=256)
    reference: str
    custom_inputs_entrypoint: _Name | None = None


class _Input(Model):
    type: Literal["random", "scalar", "safetensors", "custom"] = "random"
    value: StrictBool | StrictInt | StrictFloat | None = None
    path: Annotated[str, AfterValidator(clean_path)] | None = None
    tensor_key: str | None = None


class _Tolerance(Model):
    max_atol: float = Field(0.01, ge=0)
    max_rtol: float = Field(0.01, ge=0)
    required_matched_ratio: float = Field(0.99, ge=0, le=1)
    max_error_cap: float | None = None
    allow_negative_inf: bool = False


class _Workload(Model):
    uuid: _Name
    axes: dict[str, Size]
    inputs: dict[str, _Input] = {}
    tolerance: _Tolerance = _Tolerance()


def read(file: str, files: Mapping[str, str]) -> Statement:
    """Its workloads are those in the files whose names end in `.jsonl`."""
    listings = {name: text for name, text in files.items() if name.lower().endswith(".jsonl")}
    if sum(map(len, [files[file], *listings.values()])) > MOST_CHARACTERS:
        raise ValueError(f"{file} and its workloads are past {MOST_CHARACTERS:,} characters")
    definition = validated(_Definition, parsed(files[file], file), file)
    if twice := definition.inputs.keys() & definition.outputs.keys():
        raise ValueError(f"{file}: {min(twice)!r} is both an input and an output")
    format_name: FormatName = "solexec"
    cases: dict[str, OwnCase] = {}
    for where, line in _lines(listings):
        if isinstance(line, dict) and "workload" in line:
            if line.get("definition", definition.name) != definition.name:
                continue
            format_name, line = "flashinfer", line["workload"]
        workload = validated(_Workload, line, where)
        try:
            given = _given(definition, workload) | {"workload": line}
        except ValueError as error:
            raise ValueError(f"{where}: {error}") from None
        # Each solution's trace repeats its workload.
        name = case_name("workload", len(cases) + 1, workload.axes)
        cases.setdefault(workload.uuid, OwnCase(name, given))
        if len(cases) > limits.CASES:
            raise ValueError(f"{file} has more than the limit of {limits.CASES} workloads")
    if not cases:
        raise ValueError(f"no workload of {definition.name!r} is given: name a file of them")
    inputs = (each for case in cases.values() for each in case.given["inputs"].values())
    return Statement(
        format_name, definition.name, {REFERENCE: definition.reference}, f"{REFERENCE}:run",
        list(cases.values()), definition.model_dump(exclude={"reference", "axes"}),
        captures=frozenset(each["path"] for each in inputs if each["type"] == "safetensors"),
    )  # fmt: skip


def parsed(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{where} is not valid JSON: {error}") from None


def _lines(listings: Mapping[str, str]) -> Iterator[tuple[str, Any]]:
    for name, text in listings.items():
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                yield f"{name}:{number}", parsed(line, f"{name}:{number}")


def _given(definition: _Definition, workload: _Workload) -> dict[str, Any]:
    axes = _axes(definition, workload)
    shapes = {
        name: tensor.shape and check_shape([_size(axis, axes) for axis in tensor.shape])
        for name, tensor in (definition.inputs | definition.outputs).items()
    }
    for name, given in workload.inputs.items():
        if name not in definition.inputs:
            raise unknown("input", name, definition.inputs)
        needs = {"scalar": ["value"], "safetensors": ["path", "tensor_key"]}.get(given.type, [])
        for key in (key for key in needs if getattr(given, key) is None):
            raise ValueError(f"the input {name!r} is of type {given.type}, and has no `{key}`")
        if given.type == "custom" and not definition.custom_inputs_entrypoint:
            raise ValueError(f"the input {name!r} is custom, with no `custom_inputs_entrypoint`")
    return workload.model_dump(include={"inputs", "tolerance"}) | {"axes": axes, "shapes": shapes}


def _axes(definition: _Definition, workload: _Workload) -> dict[str, int]:
    axes: dict[str, int] = {}
    for name, axis in sorted(definition.axes.items(), key=lambda pair: pair[1].type == "expr"):
        size = workload.axes.get(name) if axis.type == "var" else axis.value
        if axis.type == "expr" and axis.expression:
            size = _size(axis.expression, axes)
        if size is None:
            raise ValueError(f"the axis {name!r} has no size")
        axes[name] = size
    return workload.axes | axes


def _size(expression: str, axes: Mapping[str, int]) -> int:
    if expression in axes:
        return axes[expression]
    for name in (name for name in names_in(expression) if name not in axes):
        raise unknown("axis", name, axes)
    if (size := evaluate(expression, axes)) < 0:
        raise ValueError(f"{expression!r} comes to {size}, and a size cannot be negative")
    return size
