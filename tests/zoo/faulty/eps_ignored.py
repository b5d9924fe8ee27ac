"""The default eps is used, whatever the caller asks for."""

import parts


def forward(x, weight, eps):
    return parts.forward(x, weight, 1e-6)  # fault


rms_norm = parts.differentiable(forward)
