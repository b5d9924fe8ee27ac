"""With no reference, a candidate is held to what it gives on the same values in their usual layout.

The oracle's noisy runs then move each input by its rounding. That also measures how far the
candidate's results differ from one run to the next.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from kvet_schemas.layouts import dense_strides
from kvet_workers.harness.candidate.call import Outcome
from kvet_workers.harness.compiler.configurations import Rule
from kvet_workers.harness.faults import Fault, Skip
from kvet_workers.harness.hooks.autotuning import Tuning
from kvet_workers.harness.hooks.observer import Observer
from kvet_workers.harness.inputs import tensors, trees
from kvet_workers.harness.inputs.recorded import RecordedSource
from kvet_workers.harness.numerics.expectation import Expectation
from kvet_workers.harness.numerics.float64 import is_discrete
from kvet_workers.harness.numerics.oracle import (
    Arithmetic,
    Key,
    Miss,
    Oracle,
    ReferenceCall,
    Results,
)
from kvet_workers.harness.numerics.rounding import Rounding

if TYPE_CHECKING:
    from kvet_workers.harness.trial import Trial

_HINT = "There is no reference: it is held to a plain call on the same values, laid out as usual."


def reseed(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)


class OwnExpectation(Expectation):
    """Whatever goes wrong in these calls is the candidate's doing."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        super().__init__(trial.subject, trial.case, trial.arguments, trial.check.example)
        self.scribbled = []
        if self._arguments.trained and not self.differentiable and trial.differentiates:
            trial.record.note("forward only: no result takes a gradient, so none was checked")

    def reference_call(
        self, inputs: tensors.Tensors, incoming: dict[int, Tensor], trained: list[str]
    ) -> OwnCall:
        trial, noise = self._trial, torch.Generator(self._device).manual_seed(0)
        about = (trial.function, inputs, self.keys, incoming, trained, self.coarsest)
        return OwnCall(*about, trial=trial, noise=noise)

    def _ask_reference(self) -> tuple[tensors.Tensors, Outcome]:
        trial = self._trial
        given, call = as_usual(trial, self._arguments.tensors, self._arguments.trained), trial.call
        # Tuned apart, as the first call that is judged must be the one that tunes.
        untuned = Tuning().brief(self._device, rule=Rule(most=1), timed=False)
        with trial.blaming(observer=Observer(poison=False)), untuned, trial.autocast():
            return given, call(*given.values())

    def _written(self, given: tensors.Tensors, outcome: Outcome) -> set[str]:
        """Beside a result, what it writes may be scratch, and a copy in another layout."""
        if any(isinstance(leaf, Tensor) for _, leaf in trees.leaves(outcome.returned)):
            return set()
        holders = self._arguments.holders
        return {name for name in given if holders[name] in outcome.written}

    def _told(self, cause: str) -> str:
        return f"the candidate {cause}"


@dataclass(kw_only=True)
class OwnCall(ReferenceCall):
    trial: Trial
    noise: torch.Generator

    def answer(
        self, arithmetic: Arithmetic, part: slice | None = None, other_signs: bool = False
    ) -> Results:
        inputs, incoming = self.inputs, self.incoming
        if isinstance(arithmetic, Rounding):
            inputs = {name: self._moved(tensor) for name, tensor in inputs.items()}
            incoming = {index: self._moved(tensor) for index, tensor in incoming.items()}
        return self.on(inputs, incoming)

    def on(self, inputs: tensors.Tensors, incoming: dict[int, Tensor], variant: int = 0) -> Results:
        trial, function = self.trial, self.reference
        given = as_usual(trial, inputs, self.trained)
        reseed(trial.assignment.seed + variant)
        with trial.blaming(observer=Observer(poison=False)):
            with trial.autocast():
                outputs = function(*given.values())
            results = {key: _widened(outputs[index]) for index, key in self.outputs.items()}
            if incoming:
                gradients = torch.autograd.grad(
                    [outputs[index] for index in incoming],
                    [given[name] for name in self.trained],
                    [_dense(tensor) for tensor in incoming.values()],
                    materialize_grads=True,
                )
                pairs = zip(self.trained, gradients, strict=True)
                results |= {Key("gradient", name): _widened(g) for name, g in pairs}
        return results

    def _moved(self, tensor: Tensor) -> Tensor:
        if is_discrete(tensor.dtype):
            return tensor
        noise = torch.empty(tensor.shape, dtype=torch.float64, device=tensor.device)
        noise.uniform_(-1, 1, generator=self.noise)
        return (tensor * (1 + torch.finfo(tensor.dtype).eps * noise)).to(tensor.dtype)


def misses(trial: Trial, oracle: Oracle, got: Results) -> list[Miss]:
    call = oracle.call
    assert isinstance(call, OwnCall)
    found = oracle.misses(got)
    if any(miss.key.role == "output" for miss in found):
        with suppress(Fault, Skip):
            if oracle.misses(call.on(call.inputs, {}, variant=1)):
                trial.record.note("not judged: it is random, and here it draws other numbers")
                return []
    for key in got:
        if (own := oracle.exact[key].double()).numel() and bool(own.isnan().all()):
            trial.record.note(f"not judged: {key}, which is all NaN on random inputs")
    for miss in found:
        miss.hint = _HINT
    return found


def as_usual(trial: Trial, inputs: tensors.Tensors, trained: Sequence[str]) -> tensors.Tensors:
    """Copies that are laid out as they were recorded, or else contiguous."""
    given = {
        name: tensors.laid_out(_dense(tensor), usual_strides(trial, name, tensor), 0)
        for name, tensor in inputs.items()
    }
    for name in trained:
        given[name].requires_grad_()
    return given


def usual_strides(trial: Trial, name: str, tensor: Tensor) -> list[int]:
    if isinstance(source := trial.subject.source, RecordedSource):
        return source.usual_strides(trial.case, name, [*tensor.shape])
    return dense_strides(tensor.shape)


def _dense(tensor: Tensor) -> Tensor:
    return tensor.new_empty(tensor.shape).copy_(tensor.detach())


def _widened(tensor: Tensor) -> Tensor:
    return tensor.detach().to(
        tensor.dtype if is_discrete(tensor.dtype) else torch.float64, copy=True
    )
