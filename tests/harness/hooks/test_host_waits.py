"""What `bench` must know before it records a graph. The device `meta` stands for a GPU."""

import pytest
import torch
import triton.testing

from kvet_workers.harness import places
from kvet_workers.harness.hooks import host_waits
from kvet_workers.harness.hooks.observer import Observer

X, MASK, AT = torch.arange(4.0), torch.arange(4) > 1, torch.tensor([2, 3])
NAMES = {"torch": torch, "x": X, "mask": MASK, "at": AT, "far": X.to("meta")}


def is_seen_to_wait(statement):
    with Observer(poison=None) as observer:
        exec(statement, NAMES | {"y": X.clone()})
    return observer.reads_on_host


@pytest.mark.parametrize(
    "statement",
    [
        "x.sum().item()",
        "bool(x[0])",
        "x.equal(y)",
        "x.nonzero()",
        "x[mask]",
        "y[mask] = x[:2]",
        "x.masked_select(mask)",
        "x.unique()",
        "at.bincount()",
        "x[:2].repeat_interleave(at)",
        "x.to('meta')",
        "far.copy_(x)",
    ],
)
def test_what_waits(statement):
    assert is_seen_to_wait(statement)


@pytest.mark.parametrize(
    "statement",
    [
        "x[at]",
        "y[at] = x[:2]",
        "y[mask] = 0",
        "x.where(mask, 0).half()",
        "x.repeat_interleave(2)",
        "x[:2].repeat_interleave(at, output_size=5)",
        "x.to('meta', non_blocking=True)",
        "far.copy_(x, non_blocking=True)",
        "x * torch.tensor(2.0)",
    ],
)
def test_what_does_not_wait(statement):
    assert not is_seen_to_wait(statement)


@pytest.mark.parametrize(("file", "notes"), [("/kernel.py", 1), (triton.testing.__file__, 0)])
@pytest.mark.parametrize("owner", ["cuda", "accelerator", "cuda.Stream", "cuda.Event"])
def test_only_the_candidate_s_own_synchronize_is_noted(monkeypatch, owner, file, notes):
    noted, waited = [], []
    monkeypatch.setattr(f"torch.{owner}.synchronize", waited.append)

    with places.in_authors_process(), host_waits.noting_synchronize(lambda: noted.append(True)):
        exec(compile(f"torch.{owner}.synchronize(0)", file, "exec"), {"torch": torch})

    assert (len(noted), waited) == (notes, [0])
