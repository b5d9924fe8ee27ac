import pytest
import torch

from kvet_workers.harness.numerics.ambiguity import open_elements
from kvet_workers.harness.numerics.oracle import Key, ReferenceCall

SCATTERS = {
    "assignment": lambda out, at, values: out.__setitem__(at, values) or out,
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


def left_open(scatter, at, values, dtype=torch.float32):
    inputs = {
        "out": torch.zeros(4, dtype=dtype),
        "at": torch.tensor(at),
        "values": torch.tensor(values).to(dtype),
    }
    key = Key("output", "")
    call = ReferenceCall(lambda *args: (scatter(*args),), inputs, {0: key}, {}, [], torch.float32)
    return [
        index
        for mask in open_elements(call, call.exact()).values()
        for [index] in mask.nonzero().tolist()
    ]


@pytest.mark.parametrize("scatter", SCATTERS.values(), ids=SCATTERS)
def test_only_an_element_that_gets_different_values_is_open(scatter):
    assert left_open(scatter, [1, 3, 1], [1.0, 2.0, 3.0]) == [1]
    assert left_open(scatter, [1, 3, 1], [1, 2, 0], torch.int32) == [1]
    assert left_open(scatter, [1, 3, 0], [1.0, torch.nan, 3.0]) == []
    assert left_open(scatter, [1, 3, 1], [1.0, 2.0, 1.0]) == []


@pytest.mark.parametrize("scatter", SUMS.values(), ids=SUMS)
def test_a_sum_is_settled(scatter):
    assert left_open(scatter, [1, 3, 1], [1.0, 2.0, 3.0]) == []


@pytest.mark.parametrize(
    ("then", "expected"), [(lambda t: t.cumsum(0), [2, 3]), (lambda t: t[:2], [])]
)
def test_what_uses_an_open_element_is_open_too(then, expected):
    def scatter(*args):
        return then(SCATTERS["index_put"](*args))

    assert left_open(scatter, [2, 0, 2], [1.0, 2.0, 3.0]) == expected


def test_float8_is_spoilt_too():
    assert left_open(SCATTERS["index_put"], [1, 3, 1], [1.0, 2.0, 3.0], torch.float8_e4m3fn) == [1]
