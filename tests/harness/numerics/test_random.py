import pytest
import torch
import torch.nn.functional as F

from kvet_workers.harness.numerics.draws import Draws


@pytest.mark.parametrize("where", ["cpu", "meta"])
@pytest.mark.parametrize(
    ("reference", "is_random"),
    [
        (lambda x: F.dropout(x, 0.5), True),
        (lambda x: F.dropout(x, 0.0), False),
        (lambda x: F.dropout(x, 0.5, training=False), False),
        (lambda x: x + torch.randn_like(x), True),
        (lambda x: F.rrelu(x), False),
        (lambda x: F.scaled_dot_product_attention(x, x, x), False),
        (lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.1), True),
    ],
)
def test_a_reference_is_random_only_if_it_draws(reference, is_random, where):
    x = torch.ones(1, 2, 4, 8, device=where)

    with Draws() as draws:
        reference(x)

    assert bool(draws.shapes) == is_random
