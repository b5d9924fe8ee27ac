import torch

from kvet_workers.harness.inputs import tensors


def test_a_long_row_shows_a_softmax_that_does_not_rescale_its_running_sum():
    [row] = tensors.floats((1, 65537), torch.float32, "normal", torch.Generator().manual_seed(0))
    greatest, total = row[0], 0

    for block in row.split(16384):
        greatest = greatest.maximum(block.max())
        total += (block - greatest).exp().sum()

    assert greatest + total.log() - row.logsumexp(0) > 0.5


def test_each_end_of_a_long_row_is_the_greatest_in_turn():
    rows = tensors.floats((2, 65537), torch.float32, "normal", torch.Generator().manual_seed(0))

    assert rows.argmax(1).tolist() == [65536, 0]
