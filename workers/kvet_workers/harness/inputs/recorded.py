"""The input source of an op whose inputs are recorded calls."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from kvet_schemas.layouts import dense_strides, in_order_of
from kvet_workers.harness.inputs import tensors
from kvet_workers.harness.inputs.arguments import Arguments

if TYPE_CHECKING:
    from kvet_workers.commands import Assignment, Case


class RecordedSource:
    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment

    def arguments(self, case: Case, variant: int) -> Arguments:
        def made(name: str, value: Any) -> Any:
            if isinstance(value, list):
                return [made(f"{name}[{index}]", member) for index, member in enumerate(value)]
            if not isinstance(value, dict):
                return case.dims.get(name, value)
            if "tuple" in value:
                return tuple(made(name, value["tuple"]))
            if "constant" in value:
                return _constant(value["constant"])
            return self._tensor(name, value, case, variant)

        tree = {name: made(name, value) for name, value in self._call(case).items()}
        return Arguments(tree, [name for name, t in case.inputs.items() if t and t.requires_grad])

    def usual_strides(self, case: Case, name: str, shape: list[int]) -> list[int]:
        argument, _, index = name.removesuffix("]").partition("[")
        value = self._call(case).get(argument)
        if index and value:
            value = (value if isinstance(value, list) else value["tuple"])[int(index)]
        if not isinstance(value, dict) or "strides" not in value:
            return dense_strides(shape)
        strides: list[int] = value["strides"]
        return strides if value["shape"] == shape else in_order_of(strides, shape)

    def independence(self, case: Case, arguments: Arguments) -> None:
        return None

    def dynamic_axes(self, case: Case, name: str, neighbour: Arguments | None) -> dict[int, bool]:
        return {}

    def _call(self, case: Case) -> dict[str, Any]:
        return self._assignment.op.calls[int(case.scalars["call"]) - 1]

    def _tensor(self, name: str, recorded: dict[str, Any], case: Case, variant: int) -> Tensor:
        wanted, device = case.inputs[name], self._assignment.device
        assert wanted and wanted.strides is not None
        dtype = getattr(torch, recorded["dtype"])
        if "values" in recorded:
            values = torch.tensor(recorded["values"]).to(device, dtype).view(wanted.shape)
        else:
            generator = tensors.generator_for(device, self._assignment.seed + variant, name)
            bounds = recorded.get("within")
            values = tensors.floats(wanted.shape, dtype, wanted.values, generator, bounds)
        return tensors.laid_out(values, wanted.strides, wanted.offset or 0)


def _constant(name: str) -> object:
    if name.startswith("torch."):
        return getattr(torch, name.removeprefix("torch."))
    return None if name == "None" else float(name)
