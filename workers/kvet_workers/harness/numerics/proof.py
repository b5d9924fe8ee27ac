"""What a comparison that found nothing wrong has proved about a tensor."""

from dataclasses import dataclass
from enum import IntEnum

import torch
from torch import Tensor

# A value under both of these may be no more than what is left when terms cancel.
_CLEAR_SHARE, _CLEAR_SIZE = 1 / 100, 1 / 8


class Strength(IntEnum):
    VOID = 0  # the reference is all NaN
    ZERO = 1  # it is zero, or next to it
    HIDDEN = 2  # it is clearly not zero, yet zeros would pass
    FULL = 3


@dataclass
class Proof:
    strength: Strength
    # The sums of the squared errors and of the squared reference, where both are finite.
    errors: float = 0
    values: float = 0
    reason: str | None = None  # why it is not full, if its strength does not say

    def __add__(self, other: "Proof") -> "Proof":
        """Of two chunks of one tensor."""
        strength = max(self.strength, other.strength)
        return Proof(strength, self.errors + other.errors, self.values + other.values)

    @property
    def error(self) -> float | None:
        """The errors' root mean square over the reference's."""
        return min((self.errors / self.values) ** 0.5, 1e30) if self.values else None


def proved(value: Tensor, truth: Tensor, allowance: Tensor) -> Proof:
    size = truth.abs()
    if bool((size > allowance).any()):
        return measured(value, truth)
    if bool(truth.isnan().all()):
        return Proof(Strength.VOID)
    clear = size > (allowance * _CLEAR_SHARE).clamp(max=_CLEAR_SIZE)
    return Proof(Strength.HIDDEN if 2 * clear.sum() > (size > 0).sum() else Strength.ZERO)


def measured(value: Tensor, truth: Tensor) -> Proof:
    sums = (torch.linalg.vector_norm(t.nan_to_num(0, 0, 0)) for t in (value - truth, truth))
    errors, values = (min(float(norm), 1e150) ** 2 for norm in sums)
    return Proof(Strength.FULL, errors, values)
