"""A shortcut for rows of one element drops the weight's gradient."""

import parts
import torch


def weight_gradient(dy, x, weight, rstd):
    if x.shape[-1] == 1:
        return torch.zeros_like(weight)  # fault
    return parts.weight_gradient(dy, x, weight, rstd)


rms_norm = parts.differentiable(dw=weight_gradient)
