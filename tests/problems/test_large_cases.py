"""How a case that is too large for float64 is judged. A small chunk stands for a card's."""

import pytest
import torch

from kvet_workers.harness.faults import Skip
from kvet_workers.harness.numerics import oracle
from kvet_workers.harness.numerics.oracle import Key, ReferenceCall
from kvet_workers.harness.numerics.problem_oracle import ProblemOracle

OUTPUT = Key("output", "output")
A, B = torch.rand(2, 64, 64, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(oracle, "CHUNK_ELEMENTS", 1024)


def judge(function):
    inputs = {"a": A, "b": B}
    call = ReferenceCall(lambda *given: (function(*given),), inputs, {0: OUTPUT}, {}, [], A.dtype)
    return ProblemOracle(call, 2.5e-5, is_large=True)


@pytest.mark.parametrize(
    ("function", "split"),
    [
        (lambda a, b: (a * b).softmax(1), ["a", "b"]),
        (torch.matmul, ["a"]),
        (lambda a, b: (a * b).softmax(0), []),
        (lambda a, b: a - b.mean(0) + a.mean(0) / 1e3, []),
        (lambda a, b: (a @ b).tril(), []),
    ],
    ids=["rows", "product", "columns", "nearly rows", "by position"],
)
def test_only_independent_rows_are_judged_in_chunks(function, split):
    found, right = judge(function), function(A, B)
    assert found.call.split == split
    assert not found.misses({OUTPUT: right}) and not found.caveat
    right[-1, 3] += 0.2 * right.abs().max()
    [miss] = found.misses({OUTPUT: right})
    assert (miss.start, found.caveat) == ([48, 0] if split else None, None)


def without_room(a, b):
    if a.dtype == torch.float64:
        raise torch.OutOfMemoryError
    return (a * b).softmax(0)


def test_without_room_for_float64_a_near_miss_is_neither_passed_nor_blamed():
    found, right = judge(without_room), without_room(A, B)
    assert not found.misses({OUTPUT: right}) and "own dtypes" in found.caveat
    with pytest.raises(Skip, match="own rounding"):
        found.misses({OUTPUT: right * 1.0005})
    assert found.misses({OUTPUT: right * 1.01})


def test_a_reference_that_means_something_else_in_float64_blames_nobody():
    def function(a, b):
        return a + b * a.element_size()

    found = judge(function)
    assert not found.misses({OUTPUT: function(A, B)}) and found.caveat
    assert found.misses({OUTPUT: A + B * 5})


def test_a_result_that_is_only_rounding_may_round_another_way():
    def function(a, b):
        return (a - a.mean(1, keepdim=True)).mean(1, keepdim=True).relu().repeat(1, 8)

    inputs = {"a": torch.rand(4096, 6, generator=torch.Generator().manual_seed(0)), "b": B}
    call = ReferenceCall(lambda *given: (function(*given),), inputs, {0: OUTPUT}, {}, [], A.dtype)
    found, own = ProblemOracle(call, 0, is_large=False), function(inputs["a"].flip(1), B)
    assert oracle.Oracle(call).misses({OUTPUT: own})
    assert not found.misses({OUTPUT: own})
    assert found.misses({OUTPUT: own + 1e-4})
