"""Liger-Kernel: layers and losses for training."""

import shared
import torch
import torch.nn.functional as F
from torch import nn


def rms_norm_inputs(draw):
    shape = shared.activations(draw)
    return {
        "X": draw.tensor("X", shape),
        "W": draw.tensor("W", shape[-1:]),
        "eps": 1e-6,
        "offset": draw.choice("offset", [0.0, 1.0]),
        "casting_mode": draw.choice("casting_mode", ["llama", "gemma"]),
    }


def rms_norm(X, W, eps, offset, casting_mode):
    return shared.rms_normed(X, eps) * (W + offset)


def add_rms_norm_inputs(draw):
    inputs = rms_norm_inputs(draw)
    return inputs | {"R": draw.tensor("R", inputs["X"].shape)}


def add_rms_norm(X, R, W, eps, offset, casting_mode):
    total = X + R
    return rms_norm(total, W, eps, offset, casting_mode), total


def layer_norm_inputs(draw):
    shape = shared.activations(draw)
    return {
        "X": draw.tensor("X", shape),
        "W": draw.tensor("W", shape[-1:]),
        "B": draw.tensor("B", shape[-1:]),
        "eps": 1e-5,
    }


def layer_norm(X, W, B, eps):
    return F.layer_norm(X, W.shape, W, B, eps)


def group_norm_inputs(draw):
    groups = draw.size("groups", max=32)
    channels = groups * draw.size("group_channels", max=40)
    image = draw.size("height", max=64), draw.size("width", max=64)
    return {
        "hidden_states": draw.tensor("hidden_states", (draw.size("batch"), channels, *image)),
        "num_channels": channels,
        "num_groups": groups,
    }


class GroupNorm(nn.Module):
    def __init__(self, num_channels, num_groups):
        super().__init__()
        self.groups = num_groups
        self.weight = nn.Parameter(torch.randn(num_channels))
        self.bias = nn.Parameter(torch.randn(num_channels))

    def forward(self, hidden_states):
        grouped = hidden_states.reshape(len(hidden_states), self.groups, -1)
        normed = F.layer_norm(grouped, grouped.shape[-1:], eps=1e-6).view(hidden_states.shape)
        return normed * self.weight[:, None, None] + self.bias[:, None, None]


def dynamic_tanh_inputs(draw):
    shape = shared.activations(draw)
    return {
        "x": draw.tensor("x", shape),
        "hidden_size": shape[-1],
        "beta": draw.choice("beta", [True, False]),
    }


class DynamicTanh(nn.Module):
    def __init__(self, hidden_size, beta):
        super().__init__()
        self.alpha = nn.Parameter(torch.rand(1) + 0.25)
        self.gamma = nn.Parameter(torch.randn(hidden_size))
        self.beta = nn.Parameter(torch.randn(hidden_size)) if beta else None

    def forward(self, x):
        y = self.gamma * torch.tanh(self.alpha * x)
        return y if self.beta is None else y + self.beta


def swiglu_inputs(draw):
    shape = shared.activations(draw)
    return {
        "a": draw.tensor("a", shape),
        "b": draw.tensor("b", shape),
        "gate_multiplier": draw.choice("gate_multiplier", [1.0, 0.7]),
        "down_multiplier": draw.choice("down_multiplier", [1.0, 0.3]),
    }


def swiglu(a, b, gate_multiplier, down_multiplier):
    return F.silu(a * gate_multiplier) * b * down_multiplier


def softmax_inputs(draw):
    return {"input_": draw.tensor("input_", shared.activations(draw))}


def softmax(input_):
    return input_.softmax(-1)


def kl_div_inputs(draw):
    shape = draw.size("tokens"), draw.size("classes")
    log_target = draw.choice("log_target", [False, True])
    student, teacher = draw.tensor("student", shape), draw.tensor("teacher", shape, grad=False)
    return {
        "y_pred": student.log_softmax(-1),
        "y_true": teacher.log_softmax(-1) if log_target else teacher.softmax(-1),
        "reduction": draw.choice("reduction", ["batchmean", "sum", "none"]),
        "log_target": log_target,
    }


def kl_div(y_pred, y_true, reduction, log_target):
    # The library computes and returns the loss in float32.
    return F.kl_div(y_pred.float(), y_true.float(), reduction=reduction, log_target=log_target)


def _loss_options(draw):
    return {
        "reduction": draw.choice("reduction", ["mean", "sum", "none"]),
        "softcap": draw.choice("softcap", [None, 30.0]),
        "label_smoothing": draw.choice("label_smoothing", [0.0, 0.1]),
    }


def cross_entropy_inputs(draw):
    tokens, classes = draw.size("tokens"), draw.size("classes")
    return {
        "_input": draw.tensor("logits", (tokens, classes)),
        "target": shared.targets(draw, tokens, classes),
        **_loss_options(draw),
    }


def cross_entropy(_input, target, reduction, softcap, label_smoothing):
    return shared.cross_entropy(_input, target, reduction, softcap, label_smoothing)


def linear_cross_entropy_inputs(draw):
    tokens, width, classes = draw.size("tokens"), draw.size("width"), draw.size("classes")
    return {
        "_input": draw.tensor("features", (tokens, width)),
        "lin_weight": draw.tensor("lin_weight", (classes, width)),
        "target": shared.targets(draw, tokens, classes),
        "bias": draw.tensor("bias", (classes,)) if draw.choice("biased", [False, True]) else None,
        **_loss_options(draw),
    }


def linear_cross_entropy(_input, lin_weight, target, bias, reduction, softcap, label_smoothing):
    logits = F.linear(_input, lin_weight, bias).float()
    return shared.cross_entropy(logits, target, reduction, softcap, label_smoothing)


def rope_inputs(draw):
    batch, length = draw.size("batch"), draw.size("length")
    heads, kv_heads = shared.heads(draw)
    size = draw.choice("head_size", [64, 128, 80])
    angles = shared.angles(draw, length, size // draw.choice("elements_for_each_angle", [2, 4]))
    angles = angles.repeat(batch if draw.choice("table_for_each", [False, True]) else 1, 1, 2)
    return {
        "q": draw.tensor("q", (batch, heads, length, size)),
        "k": draw.tensor("k", (batch, kv_heads, length, size)),
        "cos": angles.cos().to(draw.dtype),
        "sin": angles.sin().to(draw.dtype),
    }


def rope(q, k, cos, sin):
    cos, sin = (table[:, None].chunk(2, -1)[0] for table in (cos, sin))
    return shared.rotated(q, cos, sin), shared.rotated(k, cos, sin)


def embedding_inputs(draw):
    words = draw.size("words")
    return {
        "embeddings": draw.tensor("embeddings", (words, draw.size("width"))),
        "indices": draw.integers("indices", (draw.size("batch"), draw.size("length")), high=words),
    }


def embedding(embeddings, indices):
    return F.embedding(indices, embeddings)


def experts_inputs(draw):
    tokens, width, inner = draw.size("tokens"), draw.size("width"), draw.size("inner")
    top_k = draw.choice("top_k", [2, 1, 8])
    experts = top_k + draw.size("other_experts", min=0, max=120)
    preferences = draw.integers("preferences", (tokens, experts), high=1000)
    return {
        "x": draw.tensor("x", (tokens, width)),
        "gate_up_proj": draw.tensor("gate_up_proj", (experts, 2 * inner, width)),
        "down_proj": draw.tensor("down_proj", (experts, width, inner)),
        "top_k_index": preferences.argsort(dim=-1, stable=True)[:, :top_k].int(),
        "top_k_weights": draw.tensor("routing", (tokens, top_k)).softmax(-1),
    }


def experts(x, gate_up_proj, down_proj, top_k_index, top_k_weights):
    out = torch.zeros_like(x)
    for expert in top_k_index.unique().tolist():
        token, rank = torch.where(top_k_index == expert)
        gate, up = F.linear(x[token], gate_up_proj[expert]).chunk(2, -1)
        y = F.linear(F.silu(gate) * up, down_proj[expert])
        out = out.index_add(0, token, y * top_k_weights[token, rank, None])
    return out


def neighborhood_attention_inputs(draw):
    batch, heads = draw.size("batch"), draw.size("heads", max=32)
    length, size = draw.size("length", max=shared.LONGEST), draw.choice("head_size", [32, 64, 80])
    shape = batch, heads, length, size
    return {name: draw.tensor(name, shape) for name in ("query", "key", "value")} | {
        "kernel_size": draw.choice("kernel_size", [7, 3]),
        "dilation": draw.choice("dilation", [1, 2]),
    }


def neighborhood_attention(query, key, value, kernel_size, dilation):
    query, key, value = (x.transpose(1, 2) for x in (query, key, value))
    places = torch.arange(query.shape[1], device=query.device)
    distance = (places[:, None] - places).abs()
    hidden = (distance > kernel_size // 2 * dilation) | (distance % dilation != 0)
    logits = shared.scores(query, key).masked_fill(hidden, -torch.inf)
    return shared.attended(logits, value).transpose(1, 2)
