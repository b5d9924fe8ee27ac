"""Backward saves memory by writing dx over the incoming gradient."""

import parts


def input_gradient(dy, x, weight, rstd):
    M, N = parts.sizes(x)
    dy = dy.contiguous()
    dx = dy  # fault
    parts.dx_kernel[(M,)](dy, x.contiguous(), weight.contiguous(), rstd, dx, N)
    return dx


rms_norm = parts.differentiable(dx=input_gradient)
