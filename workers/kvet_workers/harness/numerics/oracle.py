"""Judges numbers against a float64 reference.

An element may be off by

    max(10 sigma, 4 u rms) + 2 u |reference| + (8 + 32 RMS) subnormals

where u is the unit roundoff of the case's coarsest dtype, rms is that of the element's row and RMS
the tensor's, and sigma is how far it moves when the reference is rerun with rounding noise: at
least as far as its row does. That costs several runs, so only tensors that need it get a sigma.

An integer or a float8 must be the reference's, unless it moves in those runs.
"""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from kvet_workers.harness.inputs.tensors import same_values
from kvet_workers.harness.numerics import ambiguity, exponents
from kvet_workers.harness.numerics.float64 import Float64, is_discrete
from kvet_workers.harness.numerics.moves import CONFIRMING_RUNS, NOISY_RUNS, Moves
from kvet_workers.harness.numerics.proof import Proof, Strength, measured, proved
from kvet_workers.harness.numerics.rounding import Rounding
from kvet_workers.harness.places import Place

CHUNK_ELEMENTS = 2**25
# Each run can only widen an allowance, so a result that passes after these would pass after all.
EARLY_RUNS = (1, 2, 4)
# It stops there only if zeros would fail with this much more allowance, which later runs may add.
EARLY_MARGIN = 8
NARROW_MISS = 4.0
SHORT_ROW = 8
# The few terms of a short row's gradient can cancel by chance, and hide this much of its rounding.
CHANCE_MISS = 100.0


class Key(NamedTuple):
    role: Literal["output", "gradient"]
    name: str

    def __str__(self) -> str:
        if self.role == "gradient":
            return f"the gradient of `{self.name}`"
        return "the output" if self.name == "output" else f"`{self.name}`"


Results = dict[Key, Tensor]
Arithmetic = AbstractContextManager[Any]


@dataclass
class Miss:
    """A tensor, or the chunk of one that starts at index `start`, with wrong elements."""

    key: Key
    got: Tensor
    exact: Tensor
    allowance: Tensor
    wrong: Tensor
    start: list[int] | None = None
    message: str | None = None  # if the tensor as a whole is wrong, though no one element is
    hint: str | None = None
    location: Place | None = None

    @property
    def excess(self) -> Tensor:
        """Each wrong element's error in allowances."""
        ratio = ((self.got - self.exact).abs() / self.allowance).nan_to_num(math.inf, math.inf)
        return torch.where(self.wrong, ratio, 0)


@dataclass
class ReferenceCall:
    """A call of the op. `reference` maps `inputs` to outputs, which `outputs` names."""

    reference: Callable[..., tuple[Any, ...]]
    inputs: dict[str, Tensor]
    outputs: dict[int, Key]
    incoming: dict[int, Tensor]
    trained: list[str]
    dtype: torch.dtype
    # An axis along which the op is independent, and the inputs that have it.
    axis: int | None = None
    split: list[str] = field(default_factory=list)
    blaming: Callable[[], AbstractContextManager[None]] = nullcontext
    tf32: bool = True  # products of float32 may be in it
    peak: int = 0  # elements of the largest tensor that it makes, if that is known

    def exact(self, part: slice | None = None) -> Results:
        """What goes wrong here is the reference's doing. With noise, it may well be ours."""
        with self.blaming():
            return self.answer(Float64(), part)

    def answer(
        self, arithmetic: Arithmetic, part: slice | None = None, other_signs: bool = False
    ) -> Results:
        """With `other_signs`, every second column of the incoming gradients is negated."""

        def widened(tensor: Tensor, is_split: bool) -> Tensor:
            if part and is_split:
                tensor = tensor[(slice(None),) * (self.axis or 0) + (part,)]
            dtype = tensor.dtype if is_discrete(tensor.dtype) else torch.float64
            return tensor.detach().to(dtype, copy=True, memory_format=torch.contiguous_format)

        inputs = {name: widened(t, name in self.split) for name, t in self.inputs.items()}
        incoming = [widened(tensor, True) for tensor in self.incoming.values()]
        for tensor in incoming if other_signs else []:
            torch.atleast_1d(tensor)[..., 1::2].neg_()
        with sdpa_kernel(SDPBackend.MATH), arithmetic:
            return self._results(inputs, incoming, nullcontext())

    def plain(self, autocast: Arithmetic) -> Results:
        """What PyTorch gives in the inputs' own dtypes."""
        inputs = {name: tensor.detach().clone() for name, tensor in self.inputs.items()}
        with self.blaming():
            return self._results(inputs, list(self.incoming.values()), autocast)

    def _results(
        self, inputs: dict[str, Tensor], incoming: list[Tensor], forward: Arithmetic
    ) -> Results:
        trained = [inputs[name].requires_grad_() for name in self.trained if incoming]
        with torch.enable_grad():
            with forward:
                outputs = self.reference(*inputs.values())
            results = {key: outputs[index].detach() for index, key in self.outputs.items()}
            if trained:
                sources = [outputs[index] for index in self.incoming]
                gradients = torch.autograd.grad(sources, trained, incoming, materialize_grads=True)
                results |= {
                    Key("gradient", n): g for n, g in zip(self.trained, gradients, strict=True)
                }
        return results

    def is_like(self, other: "ReferenceCall") -> bool:
        """Whether it gives the same reference the same values."""
        own, others = ([*call.inputs.values(), *call.incoming.values()] for call in (self, other))
        return self._form == other._form and all(map(same_values, own, others))

    @property
    def _form(self) -> object:
        dtypes = {name: t.dtype for name, t in (*self.inputs.items(), *self.incoming.items())}
        return [*dtypes.items()], self.outputs, self.trained, self.dtype

    @property
    def split_elements(self) -> int:
        return max([self.peak, *(self.inputs[name].numel() for name in self.split)])

    @property
    def is_in_chunks(self) -> bool:
        return self.axis is not None and self.split_elements > CHUNK_ELEMENTS

    def parts(self) -> Iterator[slice]:
        length = self.inputs[self.split[0]].shape[self.axis or 0]
        step = max(CHUNK_ELEMENTS * length // self.split_elements, 1)
        return (slice(start, start + step) for start in range(0, length, step))


class Oracle:
    def __init__(self, call: ReferenceCall, least_roundoff: float = 0) -> None:
        self.call = call
        self._device = next(iter(call.inputs.values())).device
        self.roundoff = max(torch.finfo(call.dtype).eps / 2, least_roundoff)
        self._exact: Results | None = None
        self._moves: dict[float, Moves] = {}  # by roundoff
        self.proofs: dict[Key, Proof] = {}  # of the results that it judged last
        self.caveat: str | None = None  # what it could not judge

    @property
    def exact(self) -> Results:
        self._exact = self._exact or self.call.exact()
        return self._exact

    @cached_property
    def open_elements(self) -> Results:
        return ambiguity.open_elements(self.call, self.exact)

    @cached_property
    def _exponents(self) -> set[str]:
        return exponents.names(self.call)

    def coarser(self, roundoff: float) -> "Oracle":
        other = copy.copy(self)
        other.roundoff = max(self.roundoff, roundoff)
        return other

    def misses(self, got: Results) -> list[Miss]:
        call, self.proofs = self.call, {}
        if call.is_in_chunks:
            return self._misses_in_chunks(got, call.axis or 0)
        is_small = sum(tensor.numel() for tensor in self.exact.values()) <= CHUNK_ELEMENTS
        misses = self._compare(got, self.exact, call.answer, self._moves if is_small else {})
        widened = [self._with_cancelled_terms(miss) for miss in misses]
        return [miss for miss in widened if miss]

    def needs_reruns(self, got: Results) -> bool:
        """Whether `misses` would have to measure sigma. It does not say so of a call in chunks."""
        return not self.call.is_in_chunks and bool(self._beyond(got, self.exact, {}, {}))

    def allowances(self, keys: Iterable[Key]) -> Results:
        """With sigma measured. A tensor for which the reference gives only NaN has none."""
        wrong = {key: torch.full_like(self.exact[key].double(), math.nan) for key in keys}
        return {miss.key: miss.allowance for miss in self.misses(wrong)}

    def pytorch_errors(self, keys: Iterable[Key], autocast: Arithmetic) -> dict[Key, float | None]:
        """How accurate plain PyTorch is, where it stays finite."""
        plain = self.call.plain(autocast)
        return {
            key: measured(plain[key].double(), self.exact[key].double()).error
            for key in keys
            if bool(plain[key].double().isfinite().all())
        }

    def _with_cancelled_terms(self, miss: Miss) -> Miss | None:
        sigma = exponents.sigma(self.call, self.exact, miss.key, self.roundoff)
        if not sigma or miss.key.name not in self._exponents:
            return miss
        miss.allowance = miss.allowance.clamp(min=10 * sigma)
        miss.wrong &= ~((miss.got - miss.exact).abs() <= miss.allowance)
        if bool(miss.wrong.any()):
            return miss
        self.proofs[miss.key] = proved(miss.got, miss.exact, miss.allowance)
        return None

    def _misses_in_chunks(self, got: Results, axis: int) -> list[Miss]:
        call = self.call
        summed = [key for key in got if key.role == "gradient" and key.name not in call.split]
        totals = {key: torch.zeros_like(got[key], dtype=torch.float64) for key in summed}
        for part in call.parts():
            index = (slice(None),) * axis + (part,)
            exact = call.exact(part)
            chunk = {key: tensor[index] for key, tensor in got.items() if key not in summed}
            if misses := self._compare(chunk, exact, partial(call.answer, part=part), {}):
                for miss in misses:
                    miss.start = [part.start * (dim == axis) for dim in range(miss.got.dim())]
                return misses
            for key in summed:
                totals[key] += exact[key]

        def total(arithmetic: Arithmetic, other_signs: bool = False) -> Results:
            sums = {key: torch.zeros_like(tensor) for key, tensor in totals.items()}
            for part in call.parts():
                answer = call.answer(arithmetic, part, other_signs)
                for key in sums:
                    sums[key] += answer[key]
            return sums

        return self._compare({key: got[key] for key in summed}, totals, total, {})

    def _compare(
        self,
        got: Results,
        exact: Results,
        answer: Callable[..., Results],
        known: dict[float, Moves],
    ) -> list[Miss]:
        """`known` has the moves that were measured with this `answer` before, and is added to."""
        proofs: dict[Key, Proof] = {}
        if misses := self._beyond(got, exact, {}, proofs):
            left = {miss.key: got[miss.key] for miss in misses}
            discrete = {key for key, tensor in left.items() if is_discrete(tensor.dtype)}
            moves = known.get(self.roundoff)
            if not (moves and moves.follows(left.keys(), discrete)):
                wanted = {key: exact[key] for key in left}
                moves = Moves(answer, wanted, discrete, self._rounding(), self._device)
                known[self.roundoff] = moves
            misses = self._beyond_noise(left, exact, answer, moves, proofs)
        self._add_proofs(proofs)
        return misses

    def _add_proofs(self, proofs: dict[Key, Proof]) -> None:
        for key, proof in proofs.items():
            self.proofs[key] = self.proofs[key] + proof if key in self.proofs else proof

    def _beyond_noise(
        self,
        left: Results,
        exact: Results,
        answer: Callable[..., Results],
        moves: Moves,
        proofs: dict[Key, Proof],
    ) -> list[Miss]:
        for runs in EARLY_RUNS:
            early: dict[Key, Proof] = {}
            self._beyond(left, exact, moves.variances(runs), early, EARLY_MARGIN)
            full = {key: proof for key, proof in early.items() if proof.strength == Strength.FULL}
            proofs |= full
            if not (left := {key: tensor for key, tensor in left.items() if key not in full}):
                return []
        for runs in (NOISY_RUNS, CONFIRMING_RUNS):
            variances = moves.variances(runs)
            if not (misses := self._beyond(left, exact, variances, proofs)):
                return []
            left = {miss.key: left[miss.key] for miss in misses}
            excesses = (m.excess.max() for m in misses if not is_discrete(left[m.key].dtype))
            if runs == NOISY_RUNS and any(excess > NARROW_MISS for excess in excesses):
                break
        if not all(map(_may_be_chance, misses)):
            return misses
        generator = moves.generator_after(runs)
        others = self._variances(partial(answer, other_signs=True), left, generator)
        variances = {key: variances[key].maximum(others[key]) for key in left}
        return self._beyond(left, exact, variances, proofs)

    def _rounding(self) -> Callable[[torch.Generator, int], Rounding]:
        return partial(Rounding, self.roundoff, tf32=self.call.tf32)

    def _variances(
        self, answer: Callable[..., Results], keys: Iterable[Key], generator: torch.Generator
    ) -> Results:
        exact = answer(Float64())
        variances = {key: torch.zeros_like(exact[key]) for key in keys}
        for run in range(NOISY_RUNS):
            noisy = answer(self._rounding()(generator, (-1) ** run))
            for key, variance in variances.items():
                variance += (noisy[key] - exact[key]).nan_to_num(0, 0, 0).square() / NOISY_RUNS
        return variances

    def _beyond(
        self,
        got: Results,
        exact: Results,
        variances: Results,
        proofs: dict[Key, Proof],
        margin: float = 1,
    ) -> list[Miss]:
        misses = []
        for key, tensor in got.items():
            if not tensor.numel():
                continue
            value, truth = tensor.detach().double().to(exact[key].device), exact[key].double()
            if is_discrete(tensor.dtype):
                allowance = 2 * variances.get(key, torch.zeros_like(truth)).sqrt()
                # Great integers differ by less than float64 can tell.
                whole = not tensor.is_floating_point()
                right = tensor.to(truth.device) == exact[key] if whole else value == truth
                right |= truth.isnan() | ((value - truth).abs() < allowance)
            else:
                allowance = self._allowance(truth, variances.get(key))
                # The dtype may overflow where float64 does not.
                overflows = truth.abs() + allowance >= torch.finfo(tensor.dtype).max
                right = truth.isnan() | (overflows & (value == truth.sign() * math.inf))
                right |= (value - truth).abs() <= allowance
            if bool(right.all()):
                proofs[key] = proved(value, truth, margin * allowance)
            else:
                misses.append(Miss(key, value, truth, allowance, ~right))
        return misses

    def _allowance(self, truth: Tensor, variance: Tensor | None) -> Tensor:
        finite = truth.nan_to_num(0, 0, 0)
        squares = _row_mean(finite.square())
        # A row of exact zeros has no scale of its own: a kernel may get it by cancelling terms.
        is_blank = squares == 0
        squares = squares.where(~is_blank, squares.mean())
        if truth.dim() and truth.shape[-1] < SHORT_ROW:  # it may be small by chance
            squares = squares.maximum(squares.mean())
        spread = 4 * self.roundoff * squares.sqrt()
        if variance is not None:
            least = _row_mean(variance).maximum(is_blank * variance.mean())
            spread = spread.maximum(10 * variance.maximum(least).sqrt())
        info = torch.finfo(self.call.dtype)
        subnormal = info.smallest_normal * info.eps
        # GPUs may flush float32's subnormals to zero.
        floor = max(8 * subnormal, torch.finfo(torch.float32).smallest_normal)
        # A term that underflows on its way is then multiplied by others of the tensor's size.
        magnified = 32 * subnormal * squares.mean().sqrt()
        return spread + 2 * self.roundoff * finite.abs() + floor + magnified


def _may_be_chance(miss: Miss) -> bool:
    is_short = 1 < torch.atleast_1d(miss.exact).shape[-1] < SHORT_ROW
    return miss.key.role == "gradient" and is_short and bool(miss.excess.max() <= CHANCE_MISS)


def _row_mean(tensor: Tensor) -> Tensor:
    return tensor.mean(-1, keepdim=True) if tensor.dim() else tensor
