"""Judges against a reference that draws random numbers. A right kernel draws others."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import cycle
from typing import Any

import torch
from torch import Tensor

from kvet_workers.harness.faults import Skip
from kvet_workers.harness.inputs.tensors import same_values
from kvet_workers.harness.numerics import masks, oracle, samples
from kvet_workers.harness.numerics.draws import Draws
from kvet_workers.harness.numerics.masks import Mask, Reading
from kvet_workers.harness.numerics.oracle import (
    Arithmetic,
    Key,
    Miss,
    Oracle,
    ReferenceCall,
    Results,
)
from kvet_workers.harness.numerics.proof import Proof, Strength

# What is suspect after the first number of runs is tried again with the second.
SAMPLES = (32, 256)
LEAST_DRAWN = 64
_MISREAD = 0.05
_SAME_MASK = "Backward must drop the same elements as forward."
_TOO_FEW = Proof(Strength.HIDDEN, reason="it is random, and too small to tell chance from a fault")
_ONLY_SAMPLED = (
    "not judged element by element: the reference is random, and no result shows its mask. "
    "The means and the scatter are right; that backward uses forward's numbers is not checked"
)


class RandomOracle(Oracle):
    _reading: Reading | None = None  # of the results that it judged last

    def misses(self, got: Results) -> list[Miss]:
        if max(tensor.numel() for tensor in self.call.inputs.values()) > oracle.CHUNK_ELEMENTS:
            raise Skip("a random reference cannot be judged in chunks, and the case is too big")
        self.proofs = {}
        if self._draws is None:
            return super().misses(got)
        got = {key: tensor for key, tensor in got.items() if tensor.numel()}
        if self._mask and got.keys() & self._mask.keep.keys():
            return self._with_its_own_mask(got, self._mask)
        misses = self._with_mask_of_zeros(got)
        return self._among_samples(got, self._draws) if misses is None else misses

    def saw_the_mask_of(self, other: Oracle | None) -> bool:
        if not (isinstance(other, RandomOracle) and self._reading and other._reading):
            return False
        return bool(self._mask and self._mask.is_repeated(self._reading, other._reading))

    @cached_property
    def _draws(self) -> Draws | None:
        """None if it only makes a table of integers from a seed of its own."""
        seen = Draws()
        first = _within(self.call, lambda: seen).exact()
        if not (count := sum(shape.numel() for shape in seen.shapes)):
            return None
        if not seen.are_integers:
            return seen
        for _ in range(1 if count >= LEAST_DRAWN else 32):  # a few may be the same by chance
            again = self.call.exact()
            if not all(same_values(first[key], again[key]) for key in first):
                return seen
        return None

    @cached_property
    def _mask(self) -> Mask | None:
        return self._find(lambda results: results)

    @cached_property
    def _mask_of_zeros(self) -> Mask | None:
        return self._find(_nonzero)

    def _find(self, view: Callable[[Results], Results]) -> Mask | None:
        assert self._draws
        if not self._draws.can_choose or len(self._draws.shapes) > 1:
            return None
        return masks.find(
            lambda uniform: view(self._given(uniform).exact),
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
        self._reading = reading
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
                miss.hint = _SAME_MASK
        if not misses and (message := mask.wrong_rate(reading) or mask.repetition(reading)):
            return [_as_a_whole(first, got[first], mask.keep[first], message)]
        if bool(reading.is_sure.any()) and _rate_is_open(mask, reading):
            self.proofs[first] = _TOO_FEW
        return misses

    def _with_mask_of_zeros(self, got: Results) -> list[Miss] | None:
        """Before a norm, a mask shows only as a gradient's zeros. None if they decide nothing."""
        mask = self._mask_of_zeros
        if not mask or not (key := next((key for key in got if key in mask.keep), None)):
            return None
        reading = mask.read(_nonzero({key: got[key]}), 0)
        own = self._given(mask.uniform(reading.kept))
        if not (misses := own.misses(got)):
            if mask.wrong_rate(reading) or mask.repetition(reading) or _rate_is_open(mask, reading):
                return None  # a kernel's own rounding may add zeros
            self.proofs = own.proofs
            return []
        # For the same reason, it must be worse than if many elements had been misread.
        generator = torch.Generator(self._device).manual_seed(0)
        flips = torch.rand(reading.kept.shape, generator=generator, device=self._device) < _MISREAD
        misread, miss = self._given(mask.uniform(reading.kept ^ flips)).exact, misses[0]
        if flips.sum() < 50 or miss.got.dist(miss.exact) < misread[miss.key].dist(miss.exact):
            return None
        all_kept = self._given(mask.uniform(torch.ones_like(flips)))
        allowance = all_kept.allowances([key]).get(key, torch.inf)
        if (all_kept.exact[key].abs() > allowance).double().mean() < 0.8:
            return None
        miss.hint = f"The mask was read from the zeros of {key}. {_SAME_MASK}"
        return misses

    def _given(self, uniform: Tensor) -> Oracle:
        return Oracle(_within(self.call, lambda: Draws(uniform)), self.roundoff)

    def _replaying(self, got: Results, uniforms: list[Tensor]) -> list[Miss]:
        """The exact run takes the first of `uniforms`, and the noisy ones each in turn."""
        if not got:
            return []
        turns = cycle(uniforms)
        judge = Oracle(_within(self.call, lambda: Draws(next(turns))), self.roundoff)
        misses = judge.misses(got)
        self.proofs |= judge.proofs
        return misses

    def _among_samples(self, got: Results, draws: Draws) -> list[Miss]:
        def sample(seed: int) -> ReferenceCall:
            return _within(self.call, lambda: _seeded(seed, self._device))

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


def _nonzero(results: Results) -> Results:
    return {key: (tensor != 0).float() for key, tensor in results.items()}


def _rate_is_open(mask: Mask, reading: Reading) -> bool:
    """Whether so few elements tell that it could have kept none."""
    return not mask.wrong_rate(Reading(torch.zeros_like(reading.kept), reading.is_sure))


def _as_a_whole(key: Key, got: Tensor, like: Tensor, message: str) -> Miss:
    value, everywhere = got.detach().double(), torch.ones_like(like, dtype=torch.bool)
    return Miss(key, value, like.double(), torch.zeros_like(value), everywhere, message=message)


def _within(call: ReferenceCall, context: Callable[[], Arithmetic]) -> ReferenceCall:
    def reference(*inputs: Tensor) -> Any:
        with context():
            return call.reference(*inputs)

    return replace(call, reference=reference)


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    with torch.random.fork_rng([device] if device.type == "cuda" else []), Draws(seed=seed):
        yield
