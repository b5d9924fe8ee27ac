"""FlashInfer-Bench: a definition's inputs in their order, and then perhaps its outputs."""

from __future__ import annotations

import base64
import inspect
from collections.abc import Mapping
from contextlib import suppress
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from kvet_schemas.captures import read_capture
from kvet_workers.harness.faults import BadInput, Skip
from kvet_workers.harness.inputs import tensors
from kvet_workers.harness.problems import comparing
from kvet_workers.harness.problems.adapter import Adapter, Comparison, Function
from kvet_workers.harness.problems.seeding import seeded

if TYPE_CHECKING:
    from kvet_workers.commands import Assignment

_TOLERANCE = 1e-2


class FlashInfer(Adapter):
    trials = 3
    zeroes_outputs = False

    def __init__(self, assignment: Assignment, module: ModuleType) -> None:
        super().__init__(assignment, module)
        self.definition, self.given = self.defined("run"), self.problem.given
        self._inputs, self._outputs = self.given["inputs"], self.given["outputs"]
        self._passes_outputs = bool(assignment.destination_passing)

    def inputs(self, case: dict[str, Any], seed: int) -> dict[str, Any]:
        with seeded(seed, self.assignment.device):
            custom = self._custom(case)
            made = {name: self._input(name, case, custom) for name in self._inputs}
        allocate = torch.zeros if self.zeroes_outputs else torch.empty
        for name, spec in self._outputs.items() if self._passes_outputs else ():
            shape = case["shapes"][name] or []
            made[name] = allocate(shape, dtype=dtype_of(spec), device=self.assignment.device)
        return made

    def meet(self, target: Any) -> None:
        """A bare Python file says only by its parameters whether it is given its outputs."""
        if self.assignment.destination_passing is None:
            with suppress(TypeError, ValueError):
                required = inspect.signature(target).parameters.values()
                count = sum(each.default is each.empty for each in required)
                self._passes_outputs = count > len(self._inputs)

    def reference(self, weights: int) -> Function:
        return lambda *arguments: self._in_order(self.definition(*arguments[: len(self._inputs)]))

    def solution(self, target: Any, weights: int) -> Function:
        def call(*arguments: Any) -> Any:
            returned = target(*arguments)
            outputs = arguments[len(self._inputs) :]
            return outputs if self._passes_outputs else self._in_order(returned)

        return call

    def compare(
        self, case: dict[str, Any], arguments: list[Any], got: Any, reference: Function
    ) -> Comparison:
        if self.given["op_type"] == "sampling" or self.given["name"].startswith("dsa_"):
            raise Skip("this op has a rule of its own, which kernelvet does not apply")
        expected = reference(*arguments)
        if len(got) != len(expected):
            return Comparison("raised", f"it returns {len(got)} outputs, not {len(expected)}")
        pairs = zip(got, expected, strict=True)
        return comparing.worst([self.compare_one(case, *pair) for pair in pairs])

    def compare_one(self, case: dict[str, Any], got: Any, expected: Tensor) -> Comparison:
        def is_close(own: Tensor, other: Tensor) -> Tensor:
            error = (own.float() - other.float()).abs()
            return ~((error > _TOLERANCE) & (error > _TOLERANCE * (other.float().abs() + 1e-8)))

        share = 0.95 if self.given["op_type"] == "moe" else 1
        found = comparing.compared(got, expected, is_close, share)
        if found.status == "passed" and not bool(got.float().isfinite().all()):
            return Comparison("wrong_values", "the output is not finite")
        return found

    def tolerance(self, case: dict[str, Any]) -> float:
        return _TOLERANCE

    def random(self, name: str, shape: list[int], spec: dict[str, Any]) -> Tensor:
        dtype, device = dtype_of(spec), self.assignment.device
        if not dtype.is_floating_point:
            bounds = {torch.bool: (0, 2), torch.int8: (-128, 128), torch.uint8: (0, 256)}
            return torch.randint(
                *bounds.get(dtype, (-1024, 1024)), shape, dtype=dtype, device=device
            )
        if dtype is torch.float4_e2m1fn_x2:
            raise Skip(f"`{name}` is of 4-bit floats, which kernelvet does not draw")
        if dtype.itemsize == 1:
            return torch.randn(shape, device=device).clamp(-2, 2).to(dtype)
        values = torch.randn(shape, dtype=dtype, device=device)
        return (
            values.softmax(-1) if (self.given["op_type"], name) == ("sampling", "probs") else values
        )

    def _input(self, name: str, case: dict[str, Any], custom: Mapping[str, Any]) -> Any:
        given, shape = case["inputs"].get(name, {"type": "random"}), case["shapes"][name]
        match given["type"]:
            case "scalar":
                return given["value"]
            case "safetensors":
                return self._stored(name, given, shape or [])
            case "custom":
                made = custom[name]
                return made.to(self.assignment.device) if isinstance(made, Tensor) else made
        values = self.random(name, shape or [], self._inputs[name])
        return values.item() if shape is None else values

    def _custom(self, case: dict[str, Any]) -> Mapping[str, Any]:
        if not any(given["type"] == "custom" for given in case["inputs"].values()):
            return {}
        scalars = {
            n: given["value"] for n, given in case["inputs"].items() if given["type"] == "scalar"
        }
        make = self.defined(self.given["custom_inputs_entrypoint"])
        return dict(make(case["axes"] | scalars, torch.device(self.assignment.device)))

    def _stored(self, name: str, given: dict[str, Any], shape: list[int]) -> Tensor:
        path, key, wanted = given["path"], given["tensor_key"], self._inputs[name]["dtype"]
        if path not in self.assignment.captures:
            raise BadInput(f"a workload names {path}, which is not among the request's `captures`")
        stored = read_capture(base64.b64decode(self.assignment.captures[path])).tensors.get(key)
        if not stored or (stored.shape, stored.dtype) != (shape, wanted):
            raise BadInput(f"{path} holds no {key!r} of {wanted} with the shape {shape}")
        like = torch.zeros(shape, dtype=getattr(torch, wanted), device=self.assignment.device)
        return tensors.captured(name, stored, like) if like.numel() else like

    def _in_order(self, returned: Any) -> tuple[Any, ...]:
        """One result may come alone, several by their names, and a number as Python's."""
        if isinstance(returned, Mapping):
            returned = [returned.get(name) for name in self._outputs]
        results = list(returned) if isinstance(returned, (tuple, list)) else [returned]
        for index, (result, spec) in enumerate(zip(results, self._outputs.values(), strict=False)):
            if isinstance(result, (bool, int, float)):
                device = self.assignment.device
                results[index] = torch.tensor(result, dtype=dtype_of(spec), device=device)
        return tuple(results)


def dtype_of(spec: dict[str, Any]) -> torch.dtype:
    name = "float4_e2m1fn_x2" if spec["dtype"] == "float4_e2m1" else spec["dtype"]
    dtype: torch.dtype = getattr(torch, name)
    return dtype
