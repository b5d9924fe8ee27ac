import math

import pytest
import torch
import torch.nn.functional as F

from kvet_kernels import references
from kvet_workers.harness import oracle
from kvet_workers.harness.oracle import Key, Oracle, Question

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
OUTPUT = Key("output", "output")
SHAPES = [(1, 1), (3, 2), (5, 17), (2, 3, 257), (33, 64)]


def rounds_before_the_weight(x, weight):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * weight


def sums_in_order_and_divides(x, weight):
    wide = x.float()
    total = sum(wide.square().flip(-1).unbind(-1)).unsqueeze(-1)
    return (wide * weight / (total / x.shape[-1] + 1e-6).sqrt()).to(x.dtype)


def built_in(x, weight):
    return F.rms_norm(x, weight.shape, weight, 1e-6)


def called(function, reference, shapes, dtype, seed, scale=1.0, mean=0.0):
    """The oracle for one call, and that call's results."""
    generator = torch.Generator().manual_seed(seed)
    inputs = {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    next(iter(inputs.values())).mul_(scale).add_(mean)
    inputs = {name: tensor.to(dtype).requires_grad_() for name, tensor in inputs.items()}
    y = function(*inputs.values())
    dy = torch.randn(y.shape, generator=generator).to(dtype)
    gradients = torch.autograd.grad(y, list(inputs.values()), dy)
    results = {OUTPUT: y} | {Key("gradient", n): g for n, g in zip(inputs, gradients, strict=True)}
    question = Question(
        lambda *tensors: (reference(*tensors),), inputs, {0: OUTPUT}, {0: dy}, [*inputs], dtype,
        axis=0, split=["x"],
    )  # fmt: skip
    return Oracle(question), results


def norm(function, shape, dtype, seed, scale=1.0):
    shapes = {"x": shape, "weight": shape[-1:]}
    return called(function, references.rms_norm, shapes, dtype, seed, scale)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "function", [rounds_before_the_weight, sums_in_order_and_divides, built_in]
)
def test_no_false_alarm_on_200_seeds(function, dtype):
    for seed in range(200):
        for shape in (SHAPES[0], SHAPES[1 + seed % 4]):
            judge, results = norm(function, shape, dtype, seed, scale=[1, 1e-3, 300][seed % 3])
            assert not judge.misses(results), (seed, shape)


def test_no_false_alarm_where_a_mask_makes_values_infinite():
    def masked(x):
        return x.masked_fill(torch.ones_like(x, dtype=torch.bool).triu(20), -torch.inf)

    def reference(x):
        return references.softmax(masked(x))

    for seed in range(100):
        judge, results = called(
            lambda x: torch.softmax(masked(x), -1), reference, {"x": (6, 40)}, torch.float32, seed
        )
        assert not judge.misses(results), seed


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("function", "reference", "shapes"),
    [
        (lambda x: torch.softmax(x, -1), references.softmax, {"x": (3, 4099)}),
        (lambda x, u: F.silu(x) * u, references.swiglu, {"x": (3, 33), "up": (3, 33)}),
        (lambda x, w: F.layer_norm(x, w.shape, w), references.layer_norm, {"x": (5, 2), "w": (2,)}),
        (torch.matmul, lambda a, b: a.float() @ b.float(), {"x": (5, 300), "b": (300, 7)}),
    ],
)
def test_no_false_alarm_on_other_ops(function, reference, shapes, dtype):
    for seed in range(20):
        judge, results = called(function, reference, shapes, dtype, seed)
        assert not judge.misses(results), seed


def softmax_in_base_two(x):
    scaled = x * math.log2(math.e)
    powers = torch.exp2(scaled - scaled.amax(-1, keepdim=True).detach())
    return powers / powers.sum(-1, keepdim=True)


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (softmax_in_base_two, references.softmax),
        (lambda x: (x - x.logsumexp(-1, keepdim=True)).exp(), references.softmax),
        (lambda x: x - x.logsumexp(-1, keepdim=True), lambda x: x.log_softmax(-1)),
        (lambda x: 60 * torch.sigmoid(x / 15) - 30, lambda x: 30 * torch.tanh(x / 30)),
        (lambda x: torch.where(x > 0, x, x.clamp(max=0).exp() - 1), F.elu),
    ],
    ids=["exp2", "logsumexp", "log_softmax", "tanh", "elu"],
)
@pytest.mark.parametrize(("mean", "scale"), [(0, 1), (0, 1e-3), (-300, 30), (1000, 1), (-3e4, 3e3)])
def test_the_usual_fast_forms_pass_and_a_little_more_fails(function, reference, mean, scale):
    for seed in range(5):
        judge, results = called(
            function, reference, {"x": (5, 257)}, torch.float32, seed, scale, mean
        )
        assert not judge.misses({OUTPUT: results[OUTPUT]}), seed
        assert judge.misses({OUTPUT: results[OUTPUT] * (1.01 if mean > -3e4 else 1.05)}), seed


def test_a_mask_s_huge_values_excuse_nothing():
    judge, results = called(
        lambda x: x.softmax(-1), references.softmax, {"x": (2, 8)}, torch.float32, 0, 0, -1e9
    )

    assert not judge.misses(results)
    assert judge.misses({OUTPUT: results[OUTPUT] * 1.1})


@pytest.mark.parametrize("dtype", DTYPES[:2])
@pytest.mark.parametrize("name", ["x", "weight"])
@pytest.mark.parametrize("shape", [(4, 16), (2, 3, 257)])
def test_a_gradient_that_is_two_percent_off_fails(dtype, name, shape):
    for seed in range(10):
        judge, results = norm(built_in, shape, dtype, seed)
        results[Key("gradient", name)] *= 1.02
        assert [miss.key.name for miss in judge.misses(results)] == [name], seed


@pytest.mark.parametrize("chunk", [2**25, 2**12])
def test_one_bad_row_among_many_fails_whole_or_in_chunks(monkeypatch, chunk):
    monkeypatch.setattr(oracle, "CHUNK_ELEMENTS", chunk)
    judge, results = norm(built_in, (2000, 32), torch.float16, 0)
    assert not judge.misses(results)

    results[OUTPUT].detach()[1999] *= 1.02

    [miss] = judge.misses(results)
    assert set((miss.wrong.nonzero()[:, 0] + (miss.start or [0])[0]).tolist()) == {1999}


def test_tiny_values_are_not_passed_as_zeros():
    judge, results = norm(built_in, (4, 16), torch.float32, 0, scale=1e-12)

    assert judge.misses({OUTPUT: torch.zeros_like(results[OUTPUT])})


def test_it_says_where_zeros_would_pass():
    judge, results = called(
        lambda x: x.softmax(-1), references.softmax, {"x": (3, 1)}, torch.float32, 0
    )

    assert not judge.misses(results)
    assert judge.weak == {Key("gradient", "x")}
