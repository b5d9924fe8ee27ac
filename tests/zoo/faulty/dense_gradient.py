"""Backward takes the incoming gradient to be dense."""

import torch
from rotary_parts import rotate_dense


class Rotary(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, cos, sin):
        ctx.save_for_backward(cos, sin)
        return rotate_dense(x.contiguous(), cos, sin)

    @staticmethod
    def backward(ctx, dy):
        cos, sin = ctx.saved_tensors
        return rotate_dense(dy, cos, -sin), None, None  # fault
