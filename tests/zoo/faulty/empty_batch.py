"""Backward divides by the number of programs, which an empty batch makes zero."""

from functools import partial

import parts
import triton


def split(M):
    programs = min(M, parts.PROGRAMS)
    return programs, triton.cdiv(M, programs)  # fault


rms_norm = parts.differentiable(dw=partial(parts.weight_gradient, split=split))
