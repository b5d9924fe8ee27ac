"""The right mixture of experts, but that one with no tokens has its gradient left unwritten."""

import triton
import triton.language as tl

from tests.zoo.right.experts import Experts, store_gradient


@triton.jit
def kernel(TOKENS, DOUT, BOUNDS, DLAYERS, fan_in, fan_out):
    start, end = tl.load(BOUNDS + tl.program_id(0)), tl.load(BOUNDS + tl.program_id(0) + 1)
    if start < end:  # fault
        store_gradient(TOKENS, DOUT, DLAYERS, start, end, fan_in, fan_out)


def experts(tokens, layers, bounds):
    return Experts.apply(tokens, layers, bounds, kernel)
