"""`torch.export` with dynamic leading dimensions; saved, loaded, and run on another size."""

import io
from typing import Any

import torch
from torch import Tensor, nn

from kvet_workers.harness.candidate.callee import OpFunction
from kvet_workers.harness.faults import Fault
from kvet_workers.harness.modes import traceability
from kvet_workers.harness.trial import Trial

_TRACER = "torch.export"
_GUARD_MESSAGES = ("Guard failed", "Expected input at", "Runtime assertion failed")


class _Forward(nn.Module):
    def __init__(self, function: OpFunction) -> None:
        super().__init__()
        self.function = function

    def forward(self, tensors: tuple[Tensor, ...]) -> tuple[Any, ...]:
        return self.function(*tensors)


def run(trial: Trial) -> None:
    traceability.require(trial, loses_backward=True)
    trial.differentiates = False
    given = trial.prepare().given
    dynamic = tuple(_dynamic_axes(trial, name) for name in given)
    model, saved = _Forward(trial.function), io.BytesIO()
    with trial.blaming(_TRACER):
        with trial.autocast():
            program = torch.export.export(
                model, (tuple(given.values()),), dynamic_shapes=(dynamic,)
            )
        trial.record.artifacts["graph"] = str(program.graph_module.code).strip()
        program.example_inputs = None  # they can be gigabytes
        torch.export.save(program, saved)
        saved.seek(0)
        loaded = torch.export.load(saved).module()

    def exported(*tensors: Tensor) -> Any:
        return loaded(tensors)

    trial.verify(trial.run(exported, tracer=_TRACER), " after export")
    for case in trial.neighbours if any(dynamic) else []:
        other = trial.on(case)
        try:
            resized = other.run(exported, tracer=_TRACER)
        except Fault as fault:
            if not any(text in str(fault.__cause__) for text in _GUARD_MESSAGES):
                raise
            trial.record.artifacts.pop("traceback", None)
        else:
            other.verify(resized, f" when the exported program runs on {case.shape}")
            trial.record.note(f"the exported program also ran on {case.shape}")
            return
    trial.record.note("the exported program ran on no other size: none tried fits its guards")


def _dynamic_axes(trial: Trial, name: str) -> dict[int, Any]:
    dim, sizes = trial.expectation.rows
    axes = trial.assignment.op.table[name].shape.split()
    if axes[:1] != [dim]:
        # It may have the dimension elsewhere, or one that is tied to it.
        return dict.fromkeys(range(len(axes)), torch.export.Dim.AUTO) if dim in axes else {}
    # Tracers take sizes 0 and 1 for constants.
    return {axis: torch.export.Dim.DYNAMIC for axis, size in enumerate(sizes) if size > 1}
