"""Backward takes the incoming gradient to be dense."""

import parts


def input_gradient(dy, x, weight, rstd):
    M, N = parts.sizes(x)
    x, weight, dx = x.contiguous(), weight.contiguous(), x.new_empty(x.shape)
    parts.dx_kernel[(M,)](dy, x, weight, rstd, dx, N)  # fault
    return dx


rms_norm = parts.differentiable(dx=input_gradient)
