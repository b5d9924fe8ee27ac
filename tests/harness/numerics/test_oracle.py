import math
import os

import pytest
import torch
import torch.nn.functional as F

from kvet_kernels import references
from kvet_workers.harness.numerics import oracle
from kvet_workers.harness.numerics.oracle import Key, Oracle, ReferenceCall
from kvet_workers.harness.numerics.proof import Strength
from tests.harness.numerics.calls import OUTPUT, built_in, called, judged, norm, values

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
SHAPES = [(1, 1), (3, 2), (5, 17), (2, 3, 257), (33, 64)]


def rounds_before_the_weight(x, weight):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * weight


def sums_in_order_and_divides(x, weight):
    wide = x.float()
    total = sum(wide.square().flip(-1).unbind(-1)).unsqueeze(-1)
    return (wide * weight / (total / x.shape[-1] + 1e-6).sqrt()).to(x.dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "function", [rounds_before_the_weight, sums_in_order_and_divides, built_in]
)
@pytest.mark.slow
def test_no_false_alarm_on_many_seeds(function, dtype):
    for seed in range(int(os.environ.get("KVET_TEST_SEEDS", 48))):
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
    assert [proof.strength for proof in judge.proofs.values()] == [Strength.FULL, Strength.ZERO]


def step(x, levels=127):
    return x.abs().amax(-1, keepdim=True) / levels


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("reference", "right", "wrong"),
    [
        (
            lambda x: ((x / step(x)).round() + 128).to(torch.uint8),
            lambda x: ((x * (1 / step(x))).round() + 128).to(torch.uint8),
            lambda x: (x / step(x) + 128).to(torch.uint8),
        ),
        (
            lambda x: (x / step(x, 448)).to(torch.float8_e4m3fn),
            lambda x: (x * (1 / step(x, 448))).to(torch.float8_e4m3fn),
            lambda x: (x / step(x, 440)).to(torch.float8_e4m3fn),
        ),
        (
            lambda x: x.topk(2).indices,
            lambda x: x.argsort(dim=-1, descending=True, stable=True)[:, :2],
            lambda x: x.topk(3).indices[:, ::2],
        ),
        (
            lambda x: x.topk(2).indices,
            lambda x: x.argsort(dim=-1, stable=True).flip(-1)[:, :2],
            lambda x: x.topk(2).indices.flip(-1),
        ),
    ],
    ids=["uint8", "float8", "first of ties", "last of ties"],
)
def test_a_close_call_may_fall_either_way_but_no_other(reference, right, wrong, dtype):
    x = values((64, 1024), dtype)

    assert not judged(right, reference, x)
    assert judged(wrong, reference, x)


def test_argmax_must_give_the_first_of_a_tie():
    assert judged(lambda x: 7 - x.argmax(-1), lambda x: x.argmax(-1), torch.zeros(2, 8))


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_table_that_the_reference_makes_is_rounded_as_float32(dtype):
    def turned(x, base=10_000):
        rates = base ** -((torch.arange(64) / 2).floor() / 32)
        return x * (torch.arange(300)[:, None] * rates).cos()

    x = values((300, 64), dtype)

    assert not judged(lambda x: turned(x).to(dtype), turned, x)
    assert judged(lambda x: turned(x, 10_100).to(dtype), turned, x)
    assert torch.get_default_dtype() == torch.float32


def test_what_derives_only_from_integers_is_rounded_as_float32():
    def turned(x, positions, angle_dtype=None):
        angles = positions.float()[:, None] * 10_000 ** (-torch.arange(64) / 64)
        return (x * angles.to(angle_dtype).cos()).to(x.dtype)

    inputs = {"x": values((8, 64), torch.bfloat16), "positions": torch.arange(8000, 8008)}
    judge = Oracle(
        ReferenceCall(lambda *given: (turned(*given),), inputs, {0: OUTPUT}, {}, [], torch.bfloat16)
    )

    assert not judge.misses({OUTPUT: turned(*inputs.values())})
    assert judge.misses({OUTPUT: turned(*inputs.values(), torch.bfloat16)})


def test_a_reference_may_use_float32_tensors_of_its_own():
    made_at_import = torch.eye(4)

    def reference(x):
        return torch.zeros(1, 4).index_add_(0, torch.tensor([0, 0]), x) @ made_at_import

    assert not judged(lambda x: x.sum(0, keepdim=True), reference, values((2, 4), torch.float32))


IDS = torch.arange(95) % 7


def summed_rows(x):
    return x.new_zeros(7, 1).index_add_(0, IDS, x)


@pytest.mark.parametrize(
    ("reference", "shapes"),
    [
        (lambda x: F.embedding(IDS, x), {"x": (7, 1)}),
        (lambda x: x[IDS], {"x": (7, 1)}),
        (lambda x: x.gather(0, IDS[:, None]), {"x": (7, 1)}),
        (summed_rows, {"x": (95, 1)}),
        (lambda x, w: F.conv1d(x, w, groups=9), {"x": (2, 9, 40), "w": (9, 1, 40)}),
        (lambda x, w: F.conv1d(x, w, groups=9), {"x": (2, 9, 40), "w": (9, 1, 1)}),
    ],
    ids=["embedding", "index", "gather", "index_add", "convolution", "its backward"],
)
def test_a_sum_inside_an_op_may_cancel(reference, shapes):
    for seed in range(20):
        judge, results = called(reference, reference, shapes, torch.float32, seed)
        assert not judge.misses(results), seed
    assert len(judge.misses({key: 1.02 * got for key, got in results.items()})) == len(results)


@pytest.mark.parametrize(
    "reference", [lambda x: F.batch_norm(x, None, None, training=True), lambda x: F.glu(x, 0)]
)
def test_pytorch_s_fused_ops_pass_on_shifted_values(reference):
    judge, results = called(reference, reference, {"x": (6, 257)}, torch.float32, 0, mean=3)

    assert not judge.misses(results)


@pytest.mark.parametrize("classes", [1, 2])
def test_a_fused_loss_may_compute_the_target_s_logit_apart(classes):
    def reference(x, weight):
        return F.cross_entropy((x @ weight.T).float(), x.new_zeros(len(x)).long(), reduction="none")

    def fused(x, weight):
        return (x.float() @ weight.float().T).logsumexp(1) - (x * weight[0]).float().sum(1)

    shapes = {"x": (16, 257), "weight": (classes, 257)}
    for seed in range(10):
        judge, results = called(fused, reference, shapes, torch.float16, seed)
        assert not judge.misses({OUTPUT: results[OUTPUT]}), seed
    assert judge.misses({OUTPUT: results[OUTPUT] + 0.5})


@pytest.mark.parametrize("keys", [1, 5])
def test_attention_s_backward_may_take_its_row_sums_from_the_output(keys):
    def weights(q, k):
        hidden = torch.ones(keys, keys, dtype=torch.bool).triu(1)
        return (q @ k.mT / 8).masked_fill(hidden, -math.inf).softmax(-1)

    def reference(q, k, v):
        return torch.einsum("hqk,hkd->hqd", weights(q, k), v)

    shapes = dict.fromkeys("xkv", (200, keys, 64))
    judge, results = called(reference, reference, shapes, torch.float32, 0)
    (q, k, v), (dy,) = judge.call.inputs.values(), judge.call.incoming.values()
    as_tf32 = dy.half().float() @ v.half().float().mT
    row_sums = (results[OUTPUT] * dy).sum(-1, keepdim=True)
    dq = weights(q, k) * (as_tf32 - row_sums) @ k / 8

    assert not judge.misses({Key("gradient", "x"): dq})
    assert judge.misses({Key("gradient", "x"): dq + 0.05})


def test_a_gradient_that_cancels_keeps_the_rounding_of_its_terms():
    judge, results = called(
        lambda x, b, bias: (x + bias) / 3 - (b + bias) * (1 / 3),
        lambda x, b, bias: ((x + bias) - (b + bias)) / 3,
        dict.fromkeys(["x", "b", "bias"], (4, 8)),
        torch.float32,
        0,
    )

    assert not judge.misses(results)
    assert judge.misses({Key("gradient", "bias"): judge.call.incoming[0] / 100})


def test_like_terms_may_all_underflow_in_float16():
    def loss(x, classes):
        return (x @ classes.T).logsumexp(-1).mean()

    x, classes = torch.ones(64, 8), torch.tensor([[0.0] * 8, [-1.7] * 8])
    inputs = {"x": x.half().requires_grad_(), "classes": classes.half().requires_grad_()}
    key, one = Key("gradient", "classes"), torch.ones((), dtype=torch.float16)
    [got] = torch.autograd.grad(loss(*inputs.values()), inputs["classes"])
    call = ReferenceCall(
        lambda *t: (loss(*t),), inputs, {0: OUTPUT}, {0: one}, [*inputs], one.dtype
    )

    assert got[1, 0] == 0 < 1e-6 < Oracle(call).exact[key][1, 0]
    assert not Oracle(call).misses({key: got})
    assert Oracle(call).misses({key: got + 1e-4})
