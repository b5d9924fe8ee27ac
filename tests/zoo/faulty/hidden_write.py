"""The op fills a buffer of its caller's, and its schema does not say so."""

import parts
import torch

backward = parts.backward_op("hidden_write")


@torch.library.custom_op("hidden_write::forward", mutates_args=())  # fault
def forward(x: torch.Tensor, weight: torch.Tensor, rstd: torch.Tensor, eps: float) -> torch.Tensor:
    M, N = parts.sizes(x)
    y = x.new_empty(x.shape)
    parts.forward_kernel[(M,)](x.contiguous(), weight.contiguous(), y, rstd, N, eps)
    return y


@forward.register_fake
def _(x, weight, rstd, eps):
    return x.new_empty(x.shape)


def save(ctx, inputs, output):
    ctx.save_for_backward(*inputs[:3])


def gradients(ctx, dy):
    return *backward(dy, *ctx.saved_tensors), None, None


forward.register_autograd(gradients, setup_context=save)


def rms_norm(x, weight, eps=1e-6):
    return forward(x, weight, x.new_zeros(x.shape[:-1], dtype=torch.float32), eps)
