"""Judges against a reference that draws random numbers. A right kernel draws others."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import cycle
from typing import Any

import torch
from torch import Tensor

from kvet_workers.harness.faults import Skip
from kvet_workers.harness.numerics import masks, oracle, samples
from kvet_workers.harness.numerics.draws import Draws
from kvet_workers.harness.numerics.masks import Mask, Reading
from kvet_workers.harness.numerics.oracle import Key, Miss, Oracle, ReferenceCall, Results
from kvet_workers.harness.numerics.proof import Proof, Strength

# What is suspect after the first number of runs is tried again with the second.
SAMPLES = (32, 256)
LEAST_DRAWN = 64
_TOO_FEW = Proof(Strength.HIDDEN, reason="it is random, and too small to tell chance from a fault")
_ONLY_SAMPLED = (
    "not judged element by element: the reference is random, and no result shows its mask. "
    "The means and the scatter are right; that backward uses forward's numbers is not checked"
)


class RandomOracle(Oracle):
    def misses(self, got: Results) -> list[Miss]:
        if max(tensor.numel() for tensor in self.call.inputs.values()) > oracle.CHUNK_ELEMENTS:
            raise Skip("a random reference cannot be judged in chunks, and the case is too big")
        self.proofs = {}
        if self._draws is None:
            return super().misses(got)
        got = {key: tensor for key, tensor in got.items() if tensor.numel()}
        if self._mask and got.keys() & self._mask.keep.keys():
            return self._with_its_own_mask(got, self._mask)
        return self._among_samples(got, self._draws)

    @cached_property
    def _draws(self) -> Draws | None:
        """None if it draws only a fixed table, from a seed of its own."""
        seen, reseeded = Draws(), []

        def reference(*inputs: Tensor) -> Any:
            seed = torch.initial_seed()
            with seen:
                outputs = self.call.reference(*inputs)
            reseeded.append(torch.initial_seed() != seed)
            return outputs

        first = _seeded(replace(self.call, reference=reference), 2**40).exact()
        if not any(shape.numel() for shape in seen.shapes):
            return None
        if seen.can_choose or not (seen.own_generator or reseeded[0]):
            return seen
        second = _seeded(self.call, 1).exact()
        same = (first[key].double().allclose(second[key].double(), 0, 0, True) for key in first)
        return None if all(same) else seen

    @cached_property
    def _mask(self) -> Mask | None:
        assert self._draws
        if not self._draws.can_choose or len(self._draws.shapes) > 1:
            return None
        return masks.find(
            lambda uniform: _choosing(self.call, lambda _: uniform).exact(),
            self._draws.shapes[0],
            self._device,
        )

    def _with_its_own_mask(self, got: Results, mask: Mask) -> list[Miss]:
        reading = mask.read(got, self.roundoff)
        shown = {key: tensor for key, tensor in got.items() if key in mask.keep}
        first = next(iter(shown))
        misses = self._replaying(shown, [mask.uniform(reading.kept)])
        if any(miss.key.role == "output" for miss in misses):  # a wrong gradient may have misled us
            outputs = {key: tensor for key, tensor in shown.items() if key.role == "output"}
            reading = mask.read(outputs, self.roundoff)
            misses = self._replaying(shown, [mask.uniform(reading.kept)])
        # A sum over the mask may depend on elements that were too close to tell.
        generator = torch.Generator(self._device).manual_seed(0)
        coin = torch.rand(reading.kept.shape, generator=generator, device=self._device) < 0.5
        flips = [flip & ~reading.is_sure for flip in (coin & ~coin, coin, ~coin)]
        others = {key: tensor for key, tensor in got.items() if key not in shown}
        misses += self._replaying(others, [mask.uniform(reading.kept ^ flip) for flip in flips])
        misses.sort(key=lambda miss: miss.key.role == "gradient")
        for miss in misses:
            if miss.key.role == first.role:
                continue
            if miss.key not in shown or mask.is_another(miss.key, miss.got, miss.allowance):
                miss.hint = "Backward must drop the same elements as forward."
        if not misses and (message := mask.wrong_rate(reading) or mask.repetition(reading)):
            return [_as_a_whole(first, got[first], mask.keep[first], message)]
        none_kept = Reading(torch.zeros_like(reading.kept), reading.is_sure)
        if bool(reading.is_sure.any()) and not mask.wrong_rate(none_kept):
            self.proofs[first] = _TOO_FEW
        return misses

    def _replaying(self, got: Results, uniforms: list[Tensor]) -> list[Miss]:
        """The exact run takes the first of `uniforms`, and the noisy ones each in turn."""
        if not got:
            return []
        turns = cycle(uniforms)
        judge = Oracle(_choosing(self.call, lambda _: next(turns)), self.roundoff)
        misses = judge.misses(got)
        self.proofs |= judge.proofs
        return misses

    def _among_samples(self, got: Results, draws: Draws) -> list[Miss]:
        def sample(seed: int) -> ReferenceCall:
            return (
                _choosing_by_seed(self.call, seed) if draws.can_choose else _seeded(self.call, seed)
            )

        if min(shape.numel() for shape in draws.shapes) < LEAST_DRAWN:
            self.proofs = dict.fromkeys(got, _TOO_FEW)
            return []
        self.caveat, one = _ONLY_SAMPLED, Oracle(sample(0), self.roundoff)
        allowances = {key: samples.some_of(each) for key, each in one.allowances(got).items()}
        runs: list[Results] = []

        def difference(key: Key, values: Tensor) -> str | None:
            if key not in allowances:
                return None
            rows = torch.stack([run[key] for run in runs])
            return samples.difference(samples.some_of(values), rows, allowances[key])

        messages: dict[Key, str | None] = {}
        for count in SAMPLES:
            for seed in range(len(runs), count):
                runs.append({key: samples.some_of(t) for key, t in sample(seed).exact().items()})
            messages = {key: difference(key, tensor) for key, tensor in got.items()}
            if not any(messages.values()):
                break
        for key, tensor in got.items():
            if key not in allowances:
                self.proofs[key] = Proof(Strength.VOID)
            elif difference(key, torch.zeros_like(tensor)):
                self.proofs[key] = Proof(Strength.FULL)
            elif bool(one.exact[key].double().abs().gt(1e-9).any()):
                self.proofs[key] = _TOO_FEW
        return [_as_a_whole(k, got[k], one.exact[k], text) for k, text in messages.items() if text]


def _as_a_whole(key: Key, got: Tensor, like: Tensor, message: str) -> Miss:
    value, everywhere = got.detach().double(), torch.ones_like(like, dtype=torch.bool)
    return Miss(key, value, like.double(), torch.zeros_like(value), everywhere, message=message)


def _choosing(call: ReferenceCall, uniform: Callable[[torch.Size], Tensor]) -> ReferenceCall:
    def reference(*inputs: Tensor) -> Any:
        with Draws(uniform):
            return call.reference(*inputs)

    return replace(call, reference=reference)


def _choosing_by_seed(call: ReferenceCall, seed: int) -> ReferenceCall:
    """It gets other numbers for each seed, even if it seeds itself."""
    generator = torch.Generator(next(iter(call.inputs.values())).device)

    def reference(*inputs: Tensor) -> Any:
        generator.manual_seed(seed)
        with Draws(lambda shape: torch.rand(shape, generator=generator, device=generator.device)):
            return call.reference(*inputs)

    return replace(call, reference=reference)


def _seeded(call: ReferenceCall, seed: int) -> ReferenceCall:
    def reference(*inputs: Tensor) -> Any:
        with torch.random.fork_rng([0] if inputs[0].device.type == "cuda" else []):
            torch.manual_seed(seed)
            return call.reference(*inputs)

    return replace(call, reference=reference)
