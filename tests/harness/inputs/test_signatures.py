"""What real signatures hold. Each op has a right candidate, and one that is wrong in one leaf."""

from dataclasses import dataclass

import pytest
import torch
from torch import nn

from kvet.testing import assert_ok

pytestmark = pytest.mark.slow

FAST = {"dtypes": ["fp32"], "modes": ["eager"], "suite": "quick"}


def matrix(draw, name="x"):
    return draw.tensor(name, (draw.size("rows"), draw.size("width")))


def one(draw):
    return {"x": matrix(draw)}


def failure(candidate, **op):
    with pytest.raises(AssertionError) as raised:
        assert_ok(candidate, **FAST | op, fail_fast=True)
    return " ".join(str(raised.value).split())


@dataclass(frozen=True)
class Pair:
    first: torch.Tensor
    rest: dict


@pytest.mark.parametrize(
    ("nested", "path"),
    [
        (lambda a, b: (a * 2, (b, a * 4)), "output[1][0]"),
        (lambda a, b: (a * 2, {"a": b}), "output[1]['a']"),
        (lambda a, b: Pair(a * 2, {"deep": [b]}), "output.rest['deep'][0]"),
    ],
)
def test_each_leaf_of_a_result_is_judged_and_named(nested, path):
    op = {"inputs": one, "reference": lambda x: nested(x, x * 3)}

    assert_ok(lambda x: nested(x, x + x + x), **FAST | op)
    assert f"`{path}`" in failure(lambda x: nested(x, x * 0), **op)


def test_gradients_of_nested_arguments_are_named_by_path():
    def inputs(draw):
        x = matrix(draw)
        return {"pair": Pair(x, {"w": draw.tensor("w", x.shape[-1:])})}

    op = {"inputs": inputs, "reference": lambda pair: pair.first * pair.rest["w"]}

    def doubled(pair):
        w = pair.rest["w"]
        return pair.first * (2 * w - w.detach())

    assert_ok(lambda pair: pair.rest["w"] * pair.first, **FAST | op)
    assert "the gradient of `pair.rest['w']`" in failure(doubled, **op)


def test_an_op_may_fill_a_buffer_and_return_nothing():
    def inputs(draw):
        x = matrix(draw)
        return {"x": x, "out": torch.empty_like(x)}

    def reference(x, out):
        torch.mul(x, 2, out=out)

    def right(x, out):
        out.copy_(x + x)

    def short(x, out):
        out[:, :64] = 2 * x[:, :64]

    op = {"inputs": inputs, "reference": reference, "mutates": "out"}

    assert_ok(right, **FAST | op)
    assert "fails with width=65; 64 passes" in failure(short, **op)


def test_an_optimizer_takes_lists_and_an_input_named_grad():
    def inputs(draw):
        count, size = range(draw.size("tensors", max=3)), draw.size("size")
        lists = {
            n: [draw.tensor(f"{n}{i}", size, grad=False) for i in count] for n in ("p", "grad")
        }
        return lists | {"lr": draw.choice("lr", [0.1, 0.01])}

    def step(p, grad, lr, most=None):
        for parameter, gradient in list(zip(p, grad, strict=True))[:most]:
            parameter -= lr * gradient

    op = {"inputs": inputs, "reference": step, "mutates": "p"}

    assert_ok(lambda p, grad, lr: torch._foreach_add_(p, grad, alpha=-lr) and None, **FAST | op)
    assert "`p[2]`" in failure(lambda p, grad, lr: step(p, grad, lr, most=2), **op)


def test_a_table_may_have_an_input_named_grad():
    op = {"op": {"inputs": {"p": "M N", "grad": "M N"}}, "reference": lambda p, grad: p - grad / 8}

    assert_ok(lambda p, grad: p - 0.125 * grad, **FAST | op)
    assert "wrong_output" in failure(lambda p, grad: p - 0.12 * grad, **op)


def test_float8_integer_and_bool_inputs():
    def inputs(draw):
        shape = draw.size("rows"), draw.size("width")
        return {
            "x": draw.tensor("x", shape, torch.float8_e4m3fn),
            "shift": draw.integers("shift", shape, low=-128, high=128, dtype=torch.int8),
            "keep": draw.integers("keep", shape, high=2, dtype=torch.bool),
        }

    def reference(x, shift, keep):
        return (x.float() + shift) * keep

    op = {"inputs": inputs, "reference": reference}

    assert_ok(lambda x, shift, keep: torch.where(keep, shift + x.float(), 0), **FAST | op)
    told = failure(lambda x, shift, keep: reference(x, shift.clamp(min=-127), keep), **op)
    assert "`shift`" in told


def test_a_gradient_that_cancels_is_right_though_it_is_not_zero():
    table = {"inputs": dict.fromkeys(("a", "b", "bias"), "M N")}
    op = {"op": table, "reference": lambda a, b, bias: ((a + bias) - (b + bias)) / 3}

    def right(a, b, bias):
        return (a + bias) / 3 - (b + bias) * (1 / 3)

    assert_ok(right, **FAST | op)
    told = failure(lambda a, b, bias: right(a, b, bias) + (bias - bias.detach()) / 100, **op)
    assert "the gradient of `bias`" in told


def test_an_output_that_cancels_is_right_though_it_is_not_zero():
    op = {"inputs": one, "reference": lambda x: (x - x) / 3}

    assert_ok(lambda x: x / 3 - x * (1 / 3), **FAST | op)
    assert "wrong_output" in failure(lambda x: x / 100, **op)


def test_a_row_that_is_small_by_chance_does_not_blame_another_order_of_rounding():
    op = {"op": {"inputs": {"m": "M 1", "g": "M 1"}}, "reference": lambda m, g: 0.99 * m + 0.01 * g}
    tall = {"shapes": ["2000x1"], "suite": None, "intent": {"backward": False}}

    assert_ok(lambda m, g: (m - g) * 0.99 + g, **FAST | op | tall)
    assert "wrong_output" in failure(lambda m, g: (m - g) * 0.98999 + g, **op | tall)


def test_a_row_of_exact_zeros_may_be_off_by_the_rounding_of_the_others():
    def earlier(x):
        return torch.cat([torch.zeros_like(x[:1]), x[:-1].cumsum(0)])

    def from_the_end(x):
        return x.sum(0) - x.flip(0).cumsum(0).flip(0)

    op = {"inputs": one, "reference": earlier, "shapes": ["6x64"], "suite": None}
    op |= {"intent": {"backward": False}}

    assert_ok(from_the_end, **FAST | op)
    assert "row 0" in failure(lambda x: earlier(x) + 1e-4 * (earlier(x) == 0), **op)


def in_place(x, scale):
    x.data.mul_(scale.data)  # as a kernel does, out of autograd's sight
    return x


def tuned(x, scale):
    for _ in range(40):
        x.copy_(x.clone())  # as `restore_value` does for each configuration
    return in_place(x, scale)


@pytest.mark.parametrize("kernel", [in_place, tuned])
def test_a_kernel_that_writes_its_input_and_returns_it_is_forward_only(kernel):
    table = {"inputs": {"x": "M 8", "scale": "M 8"}, "mutates": ["x"]}

    job = assert_ok(kernel, table, reference=lambda x, scale: x * scale, **FAST)

    assert any("forward only" in note for check in job.checks for note in check.notes)


def test_a_write_that_autograd_forbids_is_a_mutated_input():
    assert "input_mutated" in failure(lambda x: x.mul_(2), inputs=one, reference=lambda x: x * 2)


class Norm(nn.Module):
    def __init__(self, width, eps):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.ones(width)), eps
        self.register_buffer("seen", torch.zeros(width))

    def forward(self, x):
        self.seen += x.detach().sum(0)
        return x * (x.square().mean(-1, keepdim=True) + self.eps).rsqrt() * self.scale()

    def scale(self):
        return self.weight


class DetachedScale(Norm):
    def scale(self):
        return self.weight.detach() + 0 * self.weight


class Forgetful(Norm):
    def forward(self, x):
        return super().forward(x) + self.seen.zero_()


def test_a_module_s_constructor_parameters_and_buffers_are_judged():
    op = {"inputs": lambda draw: one(draw) | {"eps": 1e-3}, "reference": Norm}
    op |= {"sizes": {"rows": 3, "width": 8}}

    assert_ok(Norm, **FAST | op)
    assert "the gradient of `weight`" in failure(DetachedScale, **op)
    assert "`seen`" in failure(Forgetful, **op)


class Narrow(nn.Module):
    def __init__(self, factor):
        super().__init__()
        if factor != 2:
            raise ValueError("it only doubles")

    def forward(self, x):
        return x * 2


def test_a_constructor_may_turn_down_a_value():
    def inputs(draw):
        return one(draw) | {"factor": draw.choice("factor", [2, 3])}

    op = {"inputs": inputs, "reference": lambda x, factor: x * factor}

    assert "given factor=3" in assert_ok(Narrow, **FAST | op).checks[0].notes[0]
    assert "--size" in failure(Narrow, sizes={"factor": 3}, **op)


def with_state(draw):
    x = matrix(draw)
    return {"x": x.detach(), "state": draw.tensor("state", x.shape, grad=False)}


def test_a_buffer_stands_for_a_result_that_the_candidate_does_not_return():
    op = {
        "inputs": with_state,
        "reference": lambda x, state: (x * 2, state + x),
        "mutates": "state",
    }

    assert_ok(lambda x, state: (state.add_(x), x * 2)[1], **FAST | op)
    assert "`output[1]`" in failure(lambda x, state: (state.sub_(x), x * 2)[1], **op)


def test_a_buffer_that_the_reference_never_writes_gets_a_note():
    op = {"inputs": with_state, "reference": lambda x, state: x * 2, "mutates": "state"}

    job = assert_ok(lambda x, state: x * 2 + 0 * state.fill_(7), **FAST | op)

    assert "never writes `state`" in job.checks[0].notes[0]


def test_a_derived_tensor_is_passed_as_it_is():
    seen = set()

    def inputs(draw):
        fused = draw.tensor("fused", (draw.size("rows"), 2, 8))
        return {"q": fused[:, 0], "k": fused[:, 1]}

    def candidate(q, k):
        seen.add((q.stride(), k.storage_offset() - q.storage_offset()))
        return q * k

    assert_ok(candidate, inputs=inputs, reference=lambda q, k: k * q, **FAST)

    assert ((16, 1), 8) in seen


def test_a_table_takes_derived_sizes_sets_and_unique_integers():
    seen = []

    def gather(q, cache, slots):
        seen.append((q.shape[1], cache.shape[1], slots.tolist()))
        return q + cache[slots].repeat_interleave(q.shape[1] // cache.shape[1], 1)

    slots = {"shape": "T", "dtype": "int64", "high": "S", "unique": True}
    table = {"inputs": {"q": "T H 2*N", "cache": "S kv 2*N", "slots": slots}}
    table["dims"] = {"H": "kv * group", "group": [1, 4]}

    assert_ok(gather, table, reference=gather, **FAST)

    assert {heads // kv for heads, kv, _ in seen} == {1, 4}
    assert all(len(set(slots)) == len(slots) for *_, slots in seen)
    assert max(len(slots) for *_, slots in seen) > 64
