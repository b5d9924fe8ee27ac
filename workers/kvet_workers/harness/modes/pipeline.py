"""A model around the candidate, traced and split by `torch.distributed.pipelining`."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from kvet_workers.harness.candidate.call import OpFunction
from kvet_workers.harness.faults import Skip
from kvet_workers.harness.modes import traceability
from kvet_workers.harness.trial import Run, Trial

_TRACER = "torch.distributed.pipelining"


class _Gain(nn.Module):
    """Multiplies by one, so that the op's reference also answers for the whole model."""

    def __init__(self) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(()), requires_grad=False)

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        # PyTorch has no arithmetic on float8.
        return tuple(
            t.clone() if t.element_size() == 1 else t * self.gain.to(t.dtype) for t in tensors
        )


class _Layer(nn.Module):
    """The candidate, with all its inputs but the first as parameters."""

    def __init__(self, function: OpFunction, weights: list[Tensor]) -> None:
        super().__init__()
        self.function, self.count = function, len(weights)
        for index, weight in enumerate(weights):
            self.register_parameter(f"input{index}", nn.Parameter(weight, weight.requires_grad))

    def forward(self, x: Tensor) -> tuple[Any, ...]:
        weights = [getattr(self, f"input{index}") for index in range(self.count)]
        return self.function(x, *weights)


class _Model(nn.Module):
    def __init__(self, layer: _Layer) -> None:
        super().__init__()
        self.before, self.layer, self.after = _Gain(), layer, _Gain()

    def forward(self, x: Tensor) -> Any:
        return self.after(*self.layer(*self.before(x)))


def run(trial: Trial) -> None:
    if not torch.distributed.is_available():
        raise Skip("this build of torch has no torch.distributed")
    from torch.distributed.pipelining import SplitPoint, pipeline

    traceability.require(trial, loses_backward=True)
    x, *weights = trial.prepare().given.values()
    model = _Model(_Layer(trial.function, weights)).to(trial.device)
    whole = copy.deepcopy(model)  # the stages share their parameters with `model`
    splits = {"layer": SplitPoint.BEGINNING, "after": SplitPoint.BEGINNING}
    with trial.blaming(_TRACER), trial.autocast():
        pipe = pipeline(model, (x.detach(),), split_spec=splits)
    trial.record.artifacts["stages"] = str(pipe.split_gm.code).strip()
    trial.verify(_run_model(trial, whole, whole), " in the unsplit model")
    # The split module's graph calls the stages in turn.
    stages = torch.fx.Interpreter(pipe.split_gm)
    staged = _run_model(trial, stages.run, pipe.get_stage_module(1))
    trial.verify(staged, f" in a model split into {pipe.num_stages} stages")


def _run_model(trial: Trial, model: Callable[..., Any], owner: nn.Module) -> Run:
    run = trial.prepare()
    held = dict(owner.named_parameters())
    for index, name in enumerate(list(run.given)[1:]):
        run.given[name] = held.get(f"layer.input{index}", run.given[name])

    def call(x: Tensor, *_: Tensor) -> tuple[Any, ...]:
        outputs = model(x)
        return tuple(outputs) if isinstance(outputs, tuple | list) else (outputs,)

    return trial.backward(trial.forward(run, call, tracer=_TRACER), tracer=_TRACER)
