"""Changes to a case's choices. Each gives a wish: a case that its source has yet to complete."""

from typing import Any

from kvet_schemas.cases import Case, TensorCase
from kvet_schemas.names import INTEGER_DTYPES, Scalar

INCOMING = ""  # names the incoming gradient among tensors, since an input may be called `grad`


def wish(case: Case, **changes: Any) -> Case:
    """The case without what follows from its choices, and without captured values."""
    inputs = {name: tensor and _chosen(tensor, case) for name, tensor in case.inputs.items()}
    cleared: dict[str, Any] = {"id": "", "shape": [], "inputs": inputs, "capture": None}
    return case.model_copy(update=cleared | changes)


def resized(case: Case, name: str, size: int | list[int]) -> Case:
    return wish(case, dims={**case.dims, name: size})


def with_option(case: Case, name: str, value: Scalar) -> Case:
    return wish(case, scalars={**case.scalars, name: value})


def with_traits(case: Case, *names: str, **traits: Any) -> Case:
    """`traits` are fields of a `TensorCase`, for each of the named tensors."""
    wished = wish(case)
    for name in names:
        if name == INCOMING:
            wished.grad = wished.grad.model_copy(update=traits)
        else:
            wished.inputs[name] = (wished.inputs.get(name) or TensorCase()).model_copy(
                update=traits
            )
    return wished


def has_named_layouts(case: Case) -> bool:
    """Strides that no name describes fit only the sizes that they were given for."""
    return all(tensor.layout for tensor in case.tensors.values())


def is_integer(tensor: TensorCase) -> bool:
    return tensor.dtype in INTEGER_DTYPES


def empty_tensors(case: Case) -> set[str]:
    return {name for name, tensor in case.tensors.items() if 0 in tensor.shape}


def _chosen(tensor: TensorCase, case: Case) -> TensorCase:
    dtype = None if tensor.dtype == case.dtype else tensor.dtype
    unlaid: dict[str, Any] = {"dtype": dtype, "shape": [], "strides": None, "offset": None}
    return tensor.model_copy(update=unlaid)
