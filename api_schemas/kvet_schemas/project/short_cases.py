"""A case in the few words that kvet.toml needs to give it again."""

from typing import Any

from kvet_schemas.cases import Case, TensorCase, complete
from kvet_schemas.names import FLOAT_DTYPES
from kvet_schemas.ops import OpSpec
from kvet_schemas.requests import JobRequest
from kvet_schemas.trees import SourceError


def short_form(request: JobRequest, case: Case) -> dict[str, Any]:
    """For the kernel that `request` checks. Two spellings of one case have the same form."""
    if not request.spec.table:
        fields = _choices(case)
    else:
        # It must stay the same case if the kernel's `sizes` are taken out.
        fields = _fewest([request.spec, request.model_copy(update={"sizes": {}}).spec], case)
    return {key: fields[key] for key in Case.model_fields if key in fields}


def _choices(case: Case) -> dict[str, Any]:
    """Only the input function knows its usual sizes and options, so all of them are kept."""
    fields = case.model_dump(exclude={"id", "shape", "inputs"}, exclude_defaults=True)
    fields["dtype"] = case.dtype or "float32"
    if case.scalars:  # TOML has no null
        fields["scalars"] = {name: "None" if v is None else v for name, v in case.scalars.items()}
    inputs = {name: _unusual(tensor, fields["dtype"]) for name, tensor in case.tensors.items()}
    inputs = {name: traits for name, traits in inputs.items() if traits}
    return fields | ({"inputs": inputs} if inputs else {})


def _unusual(tensor: TensorCase, dtype: str) -> dict[str, Any]:
    traits = {
        "dtype": tensor.dtype if tensor.dtype in {*FLOAT_DTYPES} - {dtype} else None,
        "layout": None if tensor.layout == "contiguous" else tensor.layout,
        "strides": None if tensor.layout else tensor.strides,
        "offset": None if tensor.layout else tensor.offset,
        "values": None if tensor.values == "normal" else tensor.values,
        "requires_grad": False if tensor.requires_grad is False else None,
    }
    return {key: value for key, value in traits.items() if value is not None}


def _fewest(ops: list[OpSpec], case: Case) -> dict[str, Any]:
    def completed(given: Case) -> list[Case] | None:
        try:
            return [complete(op, given.model_copy(update={"id": ""})) for op in ops]
        except ValueError:
            return None

    if (whole := completed(case)) is None:
        raise SourceError(f"the case {case.id} does not fit the op {ops[0].name} as it is now")
    wanted = completed(whole[0])
    fields = whole[0].model_dump(exclude={"id"}, exclude_none=True)
    fields["inputs"] |= {name: "none" for name, tensor in case.inputs.items() if tensor is None}
    # One shape can come from several choices of the sizes that others are derived from.
    kept = ("dtype", "dims") if ops[0].derived else ("dtype",)

    def thin(part: dict[str, Any]) -> None:
        for key in [key for key in reversed(part) if part is not fields or key not in kept]:
            value = part.pop(key)
            if completed(Case.model_validate(fields)) != wanted:
                part[key] = value
                if isinstance(value, dict):
                    thin(value)

    thin(fields)
    return fields
