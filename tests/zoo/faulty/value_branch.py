"""Host code branches on a tensor's values, which no tracer can follow."""

import parts

normalize = parts.registered("value_branch")


def rms_norm(x, weight, eps=1e-6):
    if weight.isnan().any():  # fault
        weight = weight.nan_to_num()
    return normalize(x, weight, eps)
