"""What `launchers` does, in plain PyTorch: for a CPU, and for empty tensors."""

import torch
from torch import Tensor


def forward(
    x: Tensor,
    weight: Tensor,
    eps: float,
    y: Tensor,
    rstd: Tensor,
    residual: Tensor | None = None,
    total: Tensor | None = None,
) -> None:
    if residual is not None and total is not None:
        x = torch.add(x, residual, out=total)
    wide = x.float()
    rstd.copy_(torch.rsqrt(wide.square().sum(-1) / max(x.shape[-1], 1) + eps))
    y.copy_(wide * rstd.unsqueeze(-1) * weight)


def backward(
    dy: Tensor,
    x: Tensor,
    weight: Tensor,
    rstd: Tensor,
    dx: Tensor,
    dw: Tensor | None,
    dtotal: Tensor | None = None,
) -> None:
    scale = rstd.unsqueeze(-1)
    normed, weighted = x * scale, dy.float() * weight
    wide = (weighted - normed * (weighted * normed).mean(-1, keepdim=True)) * scale
    dx.copy_(wide if dtotal is None else wide + dtotal)
    if dw is not None:
        dw.copy_((dy * normed).sum_to_size(weight.shape))
