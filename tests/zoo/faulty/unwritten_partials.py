"""Every row of the partial sums is added up, though few programs may have run."""

import parts
import torch


def weight_gradient(dy, x, weight, rstd):
    M, N = parts.sizes(x)
    programs, share = parts.split(M)
    partial = torch.empty(parts.PROGRAMS, N, dtype=torch.float32, device=x.device)  # fault
    grid = (programs, parts.blocks(N))
    parts.dw_kernel[grid](dy.contiguous(), x.contiguous(), rstd, partial, M, N, share)
    return partial.sum(0).to(weight.dtype)


rms_norm = parts.differentiable(dw=weight_gradient)
