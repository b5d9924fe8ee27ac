"""Asks whether a tensor could be one more sample of a random reference."""

import math

import torch
from torch import Tensor

MOST_ELEMENTS = 2**14
_DEVIATIONS = 8
# So many elements may show an event too rare for any of the samples.
_MOST_RARE = 8


def some_of(tensor: Tensor) -> Tensor:
    """Elements from all over it, the same ones for each tensor of its size."""
    flat = tensor.detach().flatten()
    if len(flat) > MOST_ELEMENTS:
        generator = torch.Generator().manual_seed(0)
        flat = flat[torch.randint(len(flat), (MOST_ELEMENTS,), generator=generator).to(flat.device)]
    return flat.double()


def difference(got: Tensor, samples: Tensor, allowance: Tensor) -> str | None:
    """`samples` has a row for each run of the reference. `allowance` is what rounding may add."""
    finite = samples.isfinite().all(0) & allowance.isfinite()
    got, samples, allowance = got[finite], samples[:, finite], allowance[finite]
    if not (count := len(got)):
        return None
    if bool(got.isnan().any()):
        return f"it has NaN where none of {len(samples)} runs of the random reference does"
    # In one pool, a right kernel's row is like any other, whatever the distribution.
    pool = torch.cat([got[None].nan_to_num(0, 0, 0), samples])
    mean, spread = pool.mean(0), torch.hypot(pool.std(0), allowance)
    scores = (pool - mean) / spread
    rare = min(_MOST_RARE, count // 32) * math.sqrt(len(pool)) / count
    slack = float((allowance / spread).mean()) + rare
    for measure, less, more in (
        (scores * mean.sign(), "are nearer to zero", "are further from zero"),
        (scores.abs(), "scatter less", "scatter more"),
        (scores, "are lower", "are higher"),
    ):
        own, others = measure.mean(1).split([1, len(samples)])
        if abs(gap := float(own - others.mean())) > _DEVIATIONS * float(others.std()) + slack:
            how = less if gap < 0 else more
            return f"its values {how} than in any of {len(samples)} runs of the random reference"
    return None
