"""The gradient of an exponent, such as a scan's log decay, may be a sum of terms that cancel.

exp(g) scales other inputs, so its gradient is a signed sum of their x * dx. Gated scans compute it
that way, and keep the rounding of those terms however little is left of them.
"""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any

from torch import Size, Tensor

from kvet_workers.harness.hooks import registration
from kvet_workers.harness.numerics.rounding import FLOAT32_ROUNDOFF

if TYPE_CHECKING:
    from kvet_workers.harness.numerics.oracle import Key, ReferenceCall, Results


def names(call: ReferenceCall) -> set[str]:
    """Of the inputs that the reference uses only as exponents."""
    found: set[str] = set()

    def watched(*tensors: Tensor) -> tuple[Any, ...]:
        outputs = call.reference(*tensors)
        ids = registration.exponents_behind([outputs[index] for index in call.incoming])
        found.update(name for name, t in zip(call.inputs, tensors, strict=True) if id(t) in ids)
        return outputs

    dataclasses.replace(call, reference=watched).exact()
    return found


def sigma(call: ReferenceCall, exact: Results, key: Key, roundoff: float) -> float:
    """How far that rounding moves the result `key`, if it is an exponent's gradient."""
    if key.role != "gradient":
        return 0
    shape = exact[key].shape
    terms = (
        gradient * call.inputs[other.name].detach().to(gradient)
        for other, gradient in exact.items()
        if other.role == "gradient" and other != key and gradient.shape[: len(shape)] == shape
    )
    size = max((_size(term, shape) for term in terms), default=0)
    summed = size * FLOAT32_ROUNDOFF * math.sqrt(max(shape, default=1))
    # A token's own term, which outlasts any decay, is an exact product of halves, but not in tf32.
    if call.dtype.itemsize < 4:
        size = min(size, _size(exact[key], shape))
    return summed + size * roundoff


def _size(terms: Tensor, shape: Size) -> float:
    """Of their sums, if they are added up to that shape."""
    return float(terms.nan_to_num(0, 0, 0).norm()) / math.sqrt(shape.numel())
