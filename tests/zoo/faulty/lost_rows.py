"""The grid is rounded down, so the last rows never reach the weight's gradient."""

from functools import partial

import parts
import triton


def split(M):
    share = max(triton.cdiv(M, parts.PROGRAMS), 2)
    return max(M // share, 1), share  # fault


rms_norm = parts.differentiable(dw=partial(parts.weight_gradient, split=split))
