"""Reads from a candidate's results which elements it kept, as a dropout does.

That needs a reference with one draw, and a result in which each element takes one of two values by
its own random number. The reference is then run again with the candidate's mask.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import dropwhile

import torch
from torch import Tensor

from kvet_workers.harness.numerics.float64 import is_discrete
from kvet_workers.harness.numerics.oracle import Key, Results
from kvet_workers.harness.numerics.rounding import TF32_ROUNDOFF

_HIGHEST = 1 - 2.0**-24
_HALVINGS = 10
_SMALL_MASK = 256
# Kernels may compare only 8 random bits with the rate.
_RATE_SLACK = 2.0**-8
# A right kernel fails one of the tests of chance once in exp(21), or a billion, calls.
_SURPRISE = 21


@dataclass
class Reading:
    kept: Tensor
    is_sure: Tensor  # elsewhere both values are too close to tell


@dataclass
class Mask:
    keep: Results  # each result that shows the mask, with everything kept
    drop: Results
    keeps_high: bool  # it is the greater random numbers that keep an element
    rates: Tensor  # each element's chance to be kept

    def uniform(self, kept: Tensor) -> Tensor:
        """Random numbers that give this mask."""
        return (kept == self.keeps_high).double() * _HIGHEST

    def read(self, got: Results, roundoff: float) -> Reading:
        """An output decides wherever it can, so that a backward with another mask is blamed."""
        shape = self.rates.shape
        votes, is_sure = torch.zeros_like(self.rates), torch.zeros_like(self.rates).bool()
        for key in sorted(got.keys() & self.keep.keys()):  # gradients first
            value, keep, drop = (
                _aligned(results[key].detach().double(), shape).nan_to_num(0, 0, 0)
                for results in (got, self.keep, self.drop)
            )
            scale, gap, moved = _rms(keep) or 1, (keep - drop).abs(), (value - drop).abs()
            blur = 16 * max(roundoff, TF32_ROUNDOFF) * (scale + keep.abs())
            tells = gap > (0 if is_discrete(got[key].dtype) else blur)
            votes += ((moved - (value - keep).abs()) / scale).sum_to_size(shape) * ~is_sure
            # Not the nearer of the two: what is kept at too small a scale is still kept.
            decided = ((moved - gap / 4) * tells).sum_to_size(shape)
            told = tells.sum_to_size(shape).bool()
            votes, is_sure = decided.where(told, votes), is_sure | told
        return Reading(votes > 0, is_sure)

    def wrong_rate(self, reading: Reading) -> str | None:
        # Apart, or rounding to the nearest would pass for stochastic rounding.
        for part in (self.rates < 0.5, self.rates >= 0.5):
            among = part & reading.is_sure
            if count := int(among.sum()):
                share, rate = (
                    int(reading.kept[among].sum()) / count,
                    float(self.rates[among].mean()),
                )
                if count * _divergence(share, rate) > _SURPRISE:
                    return f"it keeps {share:.1%} of {count:,} elements, not about {rate:.0%}"
        return None

    def repetition(self, reading: Reading) -> str | None:
        """As when each program draws with the same offsets."""
        excess = ((reading.kept.double() - self.rates) * reading.is_sure).flatten()
        if (count := len(excess)) < 2:
            return None
        agreement = torch.fft.irfft(torch.fft.rfft(excess, 2 * count).abs().square())[1:count]
        # Bernstein's bound, for all distances at once.
        rates = self.rates.clamp(_RATE_SLACK, 1 - _RATE_SLACK)
        variance = float(((rates * (1 - rates)).square() * reading.is_sure).sum())
        surprise = _SURPRISE + math.log(count)
        if agreement.max() > 2 * math.sqrt(variance * surprise) + surprise + count * _RATE_SLACK**2:
            return f"its mask repeats itself every {int(agreement.argmax()) + 1:,} elements"
        return None

    def is_repeated(self, one: Reading, other: Reading) -> bool:
        """Whether two calls agree on more elements than chance would let them."""
        told = one.is_sure & other.is_sure
        likelier = (torch.maximum(self.rates, 1 - self.rates) + _RATE_SLACK).clamp(max=1)[told]
        agreeing = likelier.square() + (1 - likelier).square()
        return one.kept[told].equal(other.kept[told]) and -float(agreeing.log().sum()) > _SURPRISE

    def is_another(self, key: Key, got: Tensor, allowance: Tensor) -> bool:
        """Whether each element is either kept or dropped, if only not where it should be."""
        errors = ((got - side[key]).abs() for side in (self.keep, self.drop))
        return bool((torch.minimum(*errors) <= 4 * allowance.max()).all())


def find(
    answer: Callable[[Tensor], Results], shape: torch.Size, device: torch.device
) -> Mask | None:
    """`answer` gives the reference's results for the draw's uniform numbers."""
    shape = torch.Size(dropwhile(lambda size: size == 1, shape))
    start = torch.zeros(shape, dtype=torch.float64, device=device)
    low, high = answer(start), answer(start + _HIGHEST)
    # If none depends on the draw, as with a rate of 0, each can be judged with any mask.
    keys = [key for key in low if not _same(low[key], high[key], shape).all()] or list(low)
    keys = [key for key in keys if _has_shape(low[key], shape)]
    generator = torch.Generator(device).manual_seed(0)
    for _ in range(16 if start.numel() < _SMALL_MASK else 1):
        is_high = torch.rand(shape, generator=generator, device=device) < 0.5
        mixed = answer(is_high.double() * _HIGHEST)
        keys = [
            key
            for key in keys
            if _same(mixed[key], high[key], shape)
            .where(is_high, _same(mixed[key], low[key], shape))
            .all()
        ]
    for halving in range(1, _HALVINGS + 1):  # finds the number at which each element turns
        if not keys:
            return None
        middle, has_turned = answer(start + 2.0**-halving), torch.zeros_like(start).bool()
        for key in list(keys):
            is_low = _same(middle[key], low[key], shape)
            if not (is_low | _same(middle[key], high[key], shape)).all():
                keys.remove(key)
            has_turned |= (~is_low).sum_to_size(shape).bool() & (key in keys)
        start += ~has_turned * 2.0**-halving
    if not keys:
        return None
    turn = start + 2.0 ** -(_HALVINGS + 1)
    low, high = ({key: side[key] for key in keys} for side in (low, high))
    # What drops to zeros, or else to the lesser values, is dropped.
    sizes = [[_rms(side[key]) for key in keys] for side in (low, high)]
    if min(sizes[0]) <= min(sizes[1]):
        return Mask(high, low, True, 1 - turn)
    return Mask(low, high, False, turn)


def _has_shape(tensor: Tensor, shape: torch.Size) -> bool:
    """One number may stand for many elements, as for a whole channel."""
    axes = zip(shape[::-1], tensor.shape[::-1], strict=False)
    spreads = tensor.dim() >= len(shape) and all(drawn in (1, size) for drawn, size in axes)
    return tensor.numel() > 0 and (spreads or tensor.numel() == shape.numel())


def _aligned(tensor: Tensor, shape: torch.Size) -> Tensor:
    return tensor.reshape(shape) if tensor.numel() == shape.numel() else tensor


def _same(first: Tensor, second: Tensor, shape: torch.Size) -> Tensor:
    close = torch.isclose(first.double(), second.double(), rtol=1e-12, atol=0, equal_nan=True)
    return _aligned(close, shape)


def _rms(tensor: Tensor) -> float:
    return float(tensor.double().nan_to_num(0, 0, 0).square().mean().sqrt())


def _divergence(share: float, rate: float) -> float:
    """Of n draws, the chance of a share this far out is below exp(-n times this)."""
    rate = min(max(share, rate - _RATE_SLACK), rate + _RATE_SLACK)
    return sum(a * math.log(a / b) for a, b in ((share, rate), (1 - share, 1 - rate)) if a)
