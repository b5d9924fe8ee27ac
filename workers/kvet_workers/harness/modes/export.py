"""`torch.export` with dynamic leading dimensions; saved, loaded, and run on another size."""

import io
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

from kvet_workers.harness.candidate.call import OpFunction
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
    others = list(trial.neighbours())
    dynamic = tuple(_dynamic_axes(trial, name, others) for name in given)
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
    for other in others if any(dynamic) else []:
        case = other.case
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


def _dynamic_axes(trial: Trial, name: str, others: list[Trial]) -> dict[int, Any]:
    axes = trial.subject.source.dynamic_axes(
        trial.case, name, others[0].arguments if others else None
    )
    return {axis: Dim.DYNAMIC if must else Dim.AUTO for axis, must in axes.items()}
