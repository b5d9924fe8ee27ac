import pytest
import torch

from kvet_workers.harness.numerics.ambiguity import scatters_ambiguously

SCATTERS = {
    "assignment": lambda out, at, values: out.__setitem__(at, values),
    "index_put": lambda out, at, values: out.index_put((at,), values),
    "scatter": lambda out, at, values: out.scatter_(0, at, torch.cat([values, values])),
    "index_copy": lambda out, at, values: out.index_copy(0, at, values),
    "put": lambda out, at, values: out.put_(at, values),
}
SUMS = {
    "index_put": lambda out, at, values: out.index_put((at,), values, accumulate=True),
    "scatter_add": lambda out, at, values: out.scatter_add(0, at, values),
    "put": lambda out, at, values: out.put_(at, values, accumulate=True),
}


def is_ambiguous(scatter, at, values):
    out, at, values = torch.zeros(4), torch.tensor(at), torch.tensor(values)
    return scatters_ambiguously(lambda: scatter(out, at, values))


@pytest.mark.parametrize("scatter", SCATTERS.values(), ids=SCATTERS)
def test_only_different_values_for_one_element_are_ambiguous(scatter):
    assert is_ambiguous(scatter, [1, 3, 1], [1.0, 2.0, 3.0])
    assert not is_ambiguous(scatter, [1, 3, 0], [1.0, torch.nan, 3.0])
    assert not is_ambiguous(scatter, [1, 3, 1], [1.0, 2.0, 1.0])


@pytest.mark.parametrize("scatter", SUMS.values(), ids=SUMS)
def test_a_sum_is_not(scatter):
    assert not is_ambiguous(scatter, [1, 3, 1], [1.0, 2.0, 3.0])
