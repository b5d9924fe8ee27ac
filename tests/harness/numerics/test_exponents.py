import pytest
import torch
import torch.nn.functional as F

from kvet_workers.harness.hooks import registration
from kvet_workers.harness.numerics.oracle import Key, Oracle, ReferenceCall
from tests.harness.numerics.calls import OUTPUT

DECAY = Key("gradient", "g")


def scan(g, q, k):
    state, outputs = 0.01, []
    for decay, query, key in zip(g, q, k, strict=True):
        state = decay.exp() * state + key
        outputs.append(query * state)
    return torch.stack(outputs)


def with_running_sum(dtype, seed, shift=0.0, scale=1.0, width=16):
    """The oracle, and the decay's gradient as gated scans compute it."""
    g, q, k, dy = torch.randn(4, 12, 16, generator=torch.Generator().manual_seed(seed))
    inputs = {"g": F.logsigmoid(g[:, :width] + shift).squeeze(1), "q": q, "k": k * scale}
    inputs, dy = {name: tensor.to(dtype) for name, tensor in inputs.items()}, dy.to(dtype)
    g, q, k = (tensor.detach().float().requires_grad_() for tensor in inputs.values())
    dq, dk = torch.autograd.grad(scan(g, q, k), [q, k], dy.float())
    terms = q * dq - k * dk
    dg = terms.flip(0).cumsum(0).flip(0).sum_to_size(12, width).squeeze(1)
    call = ReferenceCall(lambda *t: (scan(*t),), inputs, {0: OUTPUT}, {0: dy}, [*inputs], dtype)
    return Oracle(call), dg.detach().to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("width", [16, 1], ids=["a decay for each feature", "one for all"])
@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (-8, 300), (-300, 1)])
def test_a_decay_s_gradient_may_be_a_running_sum_that_cancels(dtype, width, shift, scale):
    judge, dg = with_running_sum(dtype, 0, shift, scale, width)

    assert not judge.misses({DECAY: dg})
    assert DECAY in judge.proofs
    assert judge.misses({DECAY: dg + scale})


@pytest.mark.parametrize("width", [16, 1], ids=["a decay for each feature", "one for all"])
def test_a_strong_decay_hides_no_error_in_bfloat16(width):
    judge, dg = with_running_sum(torch.bfloat16, 0, shift=-6, width=width)

    assert not judge.misses({DECAY: dg})
    assert judge.misses({DECAY: dg * 1.5})


def test_a_small_row_may_keep_the_rounding_of_the_large_ones():
    judge, dg = with_running_sum(torch.float16, 0, scale=300)
    left_over = dg.float().square().mean().sqrt() * 2**-11

    assert not judge.misses({DECAY: dg + left_over})
    assert judge.misses({DECAY: dg + 100 * left_over})


@pytest.mark.parametrize(
    "spoil",
    [
        lambda dg: dg * 1.03,
        lambda dg: dg.roll(1, 0),
        lambda dg: dg.index_fill(0, torch.tensor(11), 0),
        lambda dg: dg.index_fill(0, torch.tensor(0), torch.nan),
    ],
    ids=["a factor", "a token late", "no last token", "a NaN"],
)
def test_a_wrong_running_sum_fails(spoil):
    judge, dg = with_running_sum(torch.float16, 1)

    assert judge.misses({DECAY: spoil(dg)})


def test_judging_a_wrong_gradient_again_runs_no_reference():
    judge, dg = with_running_sum(torch.float16, 1)
    judge.misses({DECAY: dg * 2})
    judge.call.reference = lambda *_: pytest.fail("the reference ran again")

    assert judge.misses({DECAY: dg * 2})


def test_a_factor_s_gradient_gets_nothing_from_its_neighbour_s_terms():
    x, y, dy = torch.randn(3, 4, 16, generator=torch.Generator().manual_seed(0)).half()
    inputs = {"x": x * 300, "y": y}
    call = ReferenceCall(lambda x, y: (x * y,), inputs, {0: OUTPUT}, {0: dy}, [*inputs], x.dtype)

    assert Oracle(call).misses({Key("gradient", "x"): y * dy * 1.03})


@pytest.mark.parametrize(
    ("function", "is_exponent"),
    [
        (lambda g, x: g.exp() * x, True),
        (lambda g, x: (-F.softplus(g)).exp2() * x, True),
        (lambda g, x: (g.cumsum(0)[:, None] - g.cumsum(0)).tril().exp().sum(-1) @ x, True),
        (lambda g, x: g * x, False),
        (lambda g, x: g / (1 + (-g).exp()) * x, False),
        (lambda g, x: (g @ x.T).exp(), False),
        (lambda g, x: (g * x).sum(-1).exp(), False),
        (lambda g, x: x.exp(), False),
    ],
)
def test_which_inputs_are_exponents(function, is_exponent):
    g, x = (torch.ones(3, 3, requires_grad=True) for _ in range(2))

    assert (id(g) in registration.exponents_behind([function(g, x)])) == is_exponent
