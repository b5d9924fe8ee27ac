"""A linear layer for each expert of a mixture. Tokens arrive in the order of their experts."""

import torch


def inputs(draw):
    experts, capacity = draw.size("experts", max=8), draw.size("capacity", max=128)
    fan_in, fan_out = draw.size("fan_in", max=64), draw.size("fan_out", max=64)
    loads = draw.integers("loads", (experts,), high=capacity + 1)
    return {
        "tokens": draw.tensor("tokens", (int(loads.sum()), fan_in)),
        "layers": draw.tensor("layers", (experts, fan_in, fan_out)),
        "bounds": torch.cat([loads.new_zeros(1), loads.cumsum(0)]),
    }


def reference(tokens, layers, bounds):
    edges = bounds.tolist()
    return torch.cat([tokens[edges[i] : edges[i + 1]] @ layer for i, layer in enumerate(layers)])
