"""The input source of an op whose inputs are a table."""

from __future__ import annotations

import base64
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from kvet_schemas.captures import Stored, read_capture
from kvet_schemas.expressions import evaluate
from kvet_workers.harness.faults import Skip
from kvet_workers.harness.inputs import nonfinite, tensors
from kvet_workers.harness.inputs.arguments import Arguments, Independence

if TYPE_CHECKING:
    from kvet_workers.commands import Assignment, Case, TensorCase


class TableSource:
    def __init__(self, assignment: Assignment) -> None:
        self._assignment, self._op = assignment, assignment.op
        self._captures: dict[str, dict[str, Stored]] = {}

    def arguments(self, case: Case, variant: int, device: str | None = None) -> Arguments:
        """Only the first variant has captured values."""
        device = device or self._assignment.device
        stored = self.captured(case) if not variant else {}
        made = {
            name: tensor and self._tensor(name, tensor, case, variant, device, stored.get(name))
            for name, tensor in case.inputs.items()
        }
        trained = [name for name, t in case.inputs.items() if t and t.requires_grad]
        return Arguments({**made, **case.scalars}, trained)

    def captured(self, case: Case) -> dict[str, Stored]:
        if not (name := case.capture):
            return {}
        if name not in self._assignment.captures:
            raise Skip(f"the request does not hold the capture {name!r}")
        if name not in self._captures:
            file = base64.b64decode(self._assignment.captures[name])
            self._captures[name] = read_capture(file).tensors
        return self._captures[name]

    def independence(self, case: Case, arguments: Arguments) -> Independence | None:
        dim, sizes = self._outer(case)
        specs = {name: self._op.table[name] for name in arguments.tensors if name in self._op.table}
        names = [name for name, spec in specs.items() if any(dim in b for b in spec.behind)]
        leading = all(
            specs[name].axes[0] == dim and not any(dim in b for b in specs[name].behind[1:])
            for name in names
        )
        is_independent = sizes and names and leading and dim in self._op.independent
        return Independence(names, sizes) if is_independent else None

    def dynamic_axes(self, case: Case, name: str, neighbour: Arguments | None) -> dict[int, bool]:
        if not (spec := self._op.table.get(name)):
            return {}
        dim, sizes = self._outer(case)
        if spec.axes[:1] == [dim]:
            # Tracers take sizes 0 and 1 for constants.
            return {axis: True for axis, size in enumerate(sizes) if size > 1}
        # It may have the dimension elsewhere, or one that is tied to it.
        has_it = any(dim in behind for behind in spec.behind)
        return dict.fromkeys(range(len(spec.axes)), False) if has_it else {}

    def _outer(self, case: Case) -> tuple[str, list[int]]:
        """The first input's first dimension, and the sizes that it stands for."""
        first = next(iter(self._op.table.values()))
        dim = (first.behind[0] or first.axes)[0]
        sizes = case.dims.get(dim, [])
        return dim, sizes if isinstance(sizes, list) else [sizes]

    def _tensor(
        self,
        name: str,
        tensor: TensorCase,
        case: Case,
        variant: int,
        device: str,
        stored: Stored | None,
    ) -> Tensor:
        values = torch.empty(tensor.shape, dtype=getattr(torch, str(tensor.dtype)), device="meta")
        if device == "meta" or not values.numel():
            values = torch.empty_like(values, device=device)
        elif stored:
            values = tensors.captured(name, stored, torch.empty_like(values, device=device))
        else:
            generator = tensors.generator_for(device, self._assignment.seed + variant, name)
            values = self._values(name, values, tensor.values, case, generator)
        return tensors.laid_out(values, tensor.strides or [], tensor.offset or 0)

    def _values(
        self, name: str, like: Tensor, kind: str, case: Case, generator: torch.Generator
    ) -> Tensor:
        spec = self._op.table[name]
        low = spec.low or 0
        high = evaluate(spec.high, case.dims) if isinstance(spec.high, str) else spec.high
        if not like.is_floating_point():
            bounds = range(2) if like.dtype == torch.bool else range(int(low), int(high or 0))
            values = tensors.integers(like.shape, like.dtype, kind, generator, bounds, spec.unique)
        elif spec.low is None and high is None:
            values = tensors.floats(like.shape, like.dtype, kind, generator)
        else:
            between = (low, low + 2 if high is None else high)
            values = tensors.floats(like.shape, like.dtype, kind, generator, between)
        if isinstance(spec.special, str):
            return nonfinite.mixed_in(values, float(spec.special), generator)
        if spec.special is not None:
            values.view(-1)[1::4] = spec.special
        return values
