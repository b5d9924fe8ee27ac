"""The fake function promotes the output's dtype, and the kernel does not."""

import parts
import torch


def fake(x, weight, eps):
    y, rstd = parts.outputs(x)
    return y.to(torch.promote_types(x.dtype, weight.dtype)), rstd  # fault


rms_norm = parts.registered("fake_dtype", fake=fake)
