import os
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from kvet.testing import assert_ok
from kvet_workers.harness.numerics import random_oracle
from kvet_workers.harness.numerics.draws import Draws
from kvet_workers.harness.numerics.mismatch import describe
from kvet_workers.harness.numerics.oracle import Key, ReferenceCall
from kvet_workers.harness.numerics.proof import Strength
from kvet_workers.harness.numerics.random_oracle import RandomOracle

OUTPUT = Key("output", "output")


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


def own_mask(x, p):
    """From another stream than the reference's."""
    return torch.randint(2**16, x.shape) >= p * 2**16


def dropout(x, p, rate=None, scale=None):
    scale = 1 / (1 - p) if scale is None else scale
    return x * own_mask(x, p if rate is None else rate) * scale


def forgetful(x, p):
    """Its backward draws anew."""
    other = dropout(x, p)
    return dropout(x, p).detach() + (other - other.detach())


def judged(around, own, drop, shape, dtype, seed=0, p=0.25):
    """`around(dropout, x, other)` is the op. Gives the oracle, and its fault for `own`."""
    torch.manual_seed(seed + 1)  # the oracle's own coins have seed 0
    inputs = {name: torch.randn(shape).to(dtype).requires_grad_() for name in ("x", "other")}
    y = around(lambda x: own(x, p), *(tensor.float() for tensor in inputs.values())).to(dtype)
    dy = torch.randn_like(y)
    gradients = torch.autograd.grad(y, [*inputs.values()], dy, materialize_grads=True)
    got = {OUTPUT: y} | {Key("gradient", n): g for n, g in zip(inputs, gradients, strict=True)}

    def reference(*given):
        return (around(lambda x: drop(x, p), *given),)

    judge = RandomOracle(ReferenceCall(reference, inputs, {0: OUTPUT}, {0: dy}, [*inputs], dtype))
    misses = judge.misses(got)
    return judge, str(describe(misses)) if misses else None


OPS = {
    "alone": lambda drop, x, other: drop(x),
    "residual": lambda drop, x, other: drop(F.gelu(x)) + other,
    "product": lambda drop, x, other: drop(x) @ other.T,
    "norm": lambda drop, x, other: F.layer_norm(drop(x) + other, x.shape[-1:]),
    "attention": lambda drop, x, other: drop((x @ other.T / 8).softmax(-1)) @ other,
}
WAYS = {
    "fused": lambda x, p: torch.native_dropout(x, p, True)[0],
    "rand": lambda x, p: x * (torch.rand_like(x) < 1 - p) / (1 - p),
    "seeded": lambda x, p: F.dropout(x, p + 0 * torch.manual_seed(3).initial_seed()),
}
SEEDS = int(os.environ.get("KVET_TEST_SEEDS", 3))


@pytest.mark.slow
@pytest.mark.parametrize("op", OPS)
def test_a_dropout_with_a_stream_of_its_own_passes(op):
    shapes, dtypes = [(1, 2), (5, 17), (40, 64)], [torch.float16, torch.float32, torch.bfloat16]
    for seed in range(SEEDS):
        shape, dtype, p = shapes[seed % 3], dtypes[(seed + seed // 3) % 3], [0.1, 0.5][seed % 2]
        assert judged(OPS[op], dropout, F.dropout, shape, dtype, seed, p)[1] is None, seed


@pytest.mark.parametrize(
    ("own", "words"),
    [
        (dropout, None),
        (partial(dropout, rate=1), "keeps 0.0% of"),
        (partial(dropout, rate=0.35), "not about 75%"),
        (partial(dropout, scale=1), "0.75 times the reference"),
        (lambda x, p: x * own_mask(x[0], p) / (1 - p), "repeats itself every 256 elements"),
        (forgetful, "must drop the same elements"),
    ],
    ids=["right", "zeros", "rate", "scale", "repeats", "backward"],
)
def test_what_must_hold_of_a_dropout(own, words):
    _, fault = judged(OPS["alone"], own, F.dropout, (16, 256), torch.bfloat16)

    assert words in fault if words else fault is None


@pytest.mark.parametrize("way", WAYS)
def test_the_reference_may_draw_its_mask_in_any_way(way):
    right, wrong = (
        judged(OPS["alone"], own, WAYS[way], (16, 64), torch.float32)[1]
        for own in (dropout, partial(dropout, rate=0.75))
    )

    assert right is None
    assert "not about 75%" in wrong


@pytest.mark.parametrize("op", ["residual", "product", "norm"])
def test_a_fused_dropout_s_backward_must_use_its_mask(op):
    _, fault = judged(OPS[op], forgetful, F.dropout, (32, 64), torch.float16)

    assert "must drop the same elements" in fault


@pytest.mark.slow
@pytest.mark.parametrize(
    ("own", "words"),
    [(partial(dropout, scale=1), "nearer to zero"), (lambda x, p: x, "scatter less")],
)
def test_with_no_mask_in_sight_the_samples_decide(monkeypatch, own, words):
    monkeypatch.setattr(random_oracle, "SAMPLES", (32,))

    judge, fault = judged(OPS["attention"], own, F.dropout, (160, 32), torch.float16)

    assert words in fault
    assert "not judged element by element" in judge.caveat


@pytest.mark.slow
def test_a_gradient_s_zeros_show_the_mask_though_rounding_adds_some():
    def lossy(x, p):
        x = x.clone()
        x.register_hook(lambda grad: grad * (grad.abs() > 0.005))
        return dropout(x, p)

    exact, rounded = (
        judged(OPS["norm"], own, F.dropout, (64, 64), torch.bfloat16) for own in (dropout, lossy)
    )

    assert (exact[0].caveat, exact[1], rounded[1]) == (None, None, None)


def test_a_few_elements_prove_no_rate():
    judge, fault = judged(OPS["alone"], partial(dropout, rate=1), F.dropout, (2, 4), torch.float32)

    assert fault is None
    assert judge.proofs[OUTPUT].strength == Strength.HIDDEN


def test_one_number_may_drop_a_whole_row():
    def rows(x, p):
        return x * own_mask(x[:, :1], p) / (1 - p)

    assert not judged(OPS["alone"], rows, F.dropout1d, (40, 8), torch.float32)[1]
    assert judged(OPS["alone"], dropout, F.dropout1d, (40, 8), torch.float32)[1]


def test_stochastic_rounding_is_not_rounding_to_the_nearest():
    def rounded(x, p):
        return (4 * x + torch.rand_like(x)).floor()

    assert not judged(OPS["alone"], rounded, rounded, (16, 64), torch.float32)[1]
    assert judged(OPS["alone"], lambda x, p: (4 * x).round(), rounded, (16, 64), torch.float32)[1]


def test_a_table_drawn_from_a_fixed_seed_must_be_matched():
    def signs(x, p, seed=1):
        return x * (
            2 * torch.randint(2, x.shape, generator=torch.Generator().manual_seed(seed)) - 1
        )

    assert not judged(OPS["alone"], signs, signs, (4, 64), torch.float32)[1]
    assert judged(OPS["alone"], partial(signs, seed=2), signs, (4, 64), torch.float32)[1]


def test_a_job_notices_the_random_reference_and_leaves_the_caller_s_seed(here):
    def checked(own):
        return assert_ok(
            own,
            inputs=lambda draw: {"x": draw.tensor("x", (8, 64)), "p": 0.5},
            reference=lambda x, p: F.dropout(x, p),
            cases=[{"dtype": "float32"}],
            modes=["eager"],
        )

    before = torch.get_rng_state()
    checked(lambda x, p: x * (torch.rand_like(x) > p) * 2)
    with pytest.raises(AssertionError, match=r"wrong_output.*\n.*keeps 0.0% of"):
        checked(lambda x, p: x * 0)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(("seed", "p", "warned"), [(7, 0.5, 1), (None, 0.5, 0), (None, 1e-6, 0)])
def test_a_mask_that_every_call_shares_is_a_warning(here, seed, p, warned):
    def own(x, p):
        generator = seed and torch.Generator().manual_seed(seed)
        return x * (torch.rand(x.shape, generator=generator) > p) / (1 - p)

    job = assert_ok(
        own,
        inputs=lambda draw: {"x": draw.tensor("x", (8, 64)), "p": p},
        reference=lambda x, p: F.dropout(x, p),
        cases=[{"dtype": "float32"}],
        modes=["eager"],
    )

    assert ["same elements" in finding.message for finding in job.findings] == [True] * warned
