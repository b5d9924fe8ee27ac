"""With no reference, backward is held to the slope of the candidate's own forward.

A mismatch is only a warning: a straight-through estimator, say, differs on purpose.
"""

import torch
from torch import Tensor

from kvet_workers.harness.faults import Fault
from kvet_workers.harness.inputs import tensors
from kvet_workers.harness.numerics import own_results
from kvet_workers.harness.numerics.oracle import Key
from kvet_workers.harness.trial import Run, Trial

STEPS = (2**-7, 2**-9)  # of the input's rms
DIRECTIONS = 2
# Both as shares of a slope's usual size: how near the two steps must be, and how far backward.
AGREEMENT, MISMATCH = 0.01, 0.1


def check(trial: Trial, run: Run) -> None:
    if not run.incoming or not _is_plain(trial, run):
        return
    dtypes = {tensor.dtype for tensor in (*run.trained.values(), *run.incoming.values())}
    if dtypes - {torch.float32, torch.float64} or trial.case.autocast:
        trial.record.note("not checked in half precision: backward against forward's slope")
        return
    for name in run.trained:
        gradient = run.results.get(Key("gradient", name))
        if gradient is not None and (fault := _mismatch(trial, run, name, gradient.double())):
            trial.record.faults.append(fault)


def _is_plain(trial: Trial, run: Run) -> bool:
    given = filter(None, [*trial.case.inputs.values(), trial.case.grad])
    return (
        trial.case.grad.layout == "contiguous"
        and all(tensor.values == "normal" for tensor in given)
        and all(
            [*tensor.stride()] == own_results.usual_strides(trial, name, tensor)
            for name, tensor in run.inputs.items()
        )
    )


def _mismatch(trial: Trial, run: Run, name: str, gradient: Tensor) -> Fault | None:
    value = run.inputs[name]
    generator = tensors.generator_for(value.device, run.seed, f"direction {name}")
    rms = float(value.double().square().mean().sqrt()) or 1.0
    if not value.numel() or 0 in value.stride():
        return None
    for _ in range(DIRECTIONS):
        direction = rms * tensors.floats(value.shape, torch.float64, "normal", generator)
        coarse, fine = (_slope(trial, run, name, step * direction) / step for step in STEPS)
        claimed = float((gradient * direction).sum())
        usual = max(rms * float(gradient.norm()), abs(fine))
        if not abs(coarse - fine) <= AGREEMENT * usual:
            trial.record.note(f"not checked: forward has no steady slope in `{name}`")
        elif abs(claimed - fine) > MISMATCH * usual:
            return Fault(
                "wrong_gradient",
                f"the gradient of `{name}` is not forward's slope: in a random direction, backward "
                f"gives {claimed:.4g} and finite differences give {fine:.4g}",
                severity="warning",
                argument=name,
                location=trial.author(run),
                hint="Unless that is meant, backward is wrong. A reference would settle it.",
            )
    return None


def _slope(trial: Trial, run: Run, name: str, step: Tensor) -> float:
    call = trial.expectation.reference_call(run.inputs, {}, [*run.trained])
    assert isinstance(call, own_results.OwnCall)
    value, keys = run.inputs[name], trial.expectation.keys
    ahead, behind = (
        call.on(run.inputs | {name: (value + sign * step).to(value.dtype)}, {}) for sign in (1, -1)
    )
    rises = (((ahead[keys[i]] - behind[keys[i]]) * dy).sum() for i, dy in run.incoming.items())
    return float(sum(rises)) / 2
