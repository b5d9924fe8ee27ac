"""Wrong numbers are put down to a store that the launch could reach."""

import pytest
import torch
import triton
import triton.language as tl

from kvet_workers.harness import checking, places
from kvet_workers.harness.hooks.observer import Observer


@triton.jit
def kernel(Y, Bias, n, MODE: tl.constexpr):
    tl.store(Y, 1.0)
    if MODE == "second":
        tl.store(Y, 2.0)
    elif MODE == "third" and n > 2:
        tl.store(Y, 3.0)
    if Bias is not None:
        tl.store(Y, 4.0)


@pytest.mark.parametrize(
    ("mode", "bias"), [("first", None), ("second", None), ("third", None), ("first", torch.ones(1))]
)
def test_the_store_named_is_the_last_that_ran(mode, bias):
    y, observer = torch.zeros(1), Observer()

    with places.in_authors_process(), checking.prepared("cpu"):
        with observer.watching(lambda launch: None):
            kernel[(1,)](y, bias, 3, mode)
        store, _ = observer.writer_of(y, in_backward=False)

    assert store.source == f"tl.store(Y, {y.item()})"
