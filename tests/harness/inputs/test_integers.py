import pytest
import torch

from kvet_workers.harness.inputs import tensors

COUNT = 2**20 + 1


@pytest.mark.parametrize("room", [0, 5, 2**40])
@pytest.mark.parametrize("kind", ["normal", "ends", "lowest", "highest"])
def test_very_many_unique_integers_reach_their_ends(kind, room):
    bounds = range(3, 3 + COUNT + room)

    drawn = tensors.integers([COUNT], torch.int64, kind, torch.Generator(), bounds, unique=True)

    low = bounds[-COUNT] if kind == "highest" else bounds[0]
    high = bounds[COUNT - 1] if kind == "lowest" else bounds[-1]
    assert (len(drawn.unique()), drawn.min(), drawn.max()) == (COUNT, low, high)
