"""The table of cosines is read past its end, though the results are right."""

import rotary_parts as parts
import triton
import triton.language as tl
from rotary_parts import own_tokens, turn


@triton.jit(do_not_specialize=parts.SIZES)
def kernel(X, COS, SIN, Y, length, heads, HALF: tl.constexpr):
    sequence, tokens, angles = own_tokens(length, HALF)
    cos = tl.load(COS + angles)  # fault
    sin = tl.load(SIN + angles, tokens < length, other=0.0)
    turn(X, Y, cos, sin, sequence, tokens, length, heads, HALF)


def rotary(x, cos, sin):
    return parts.rotate_dense(x.contiguous(), cos, sin, kernel)
