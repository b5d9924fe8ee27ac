import torch
import triton
import triton.language as tl


@triton.jit
def multiplied(a, b, PRECISION: tl.constexpr):
    return tl.dot(a, b, input_precision=PRECISION)  # the product


@triton.jit
def kernel(A, B, C, PRECISION: tl.constexpr):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)
    c = multiplied(tl.load(A + at), tl.load(B + at), PRECISION)
    tl.store(C + at, c)


def product(a, b, precision, factor=1):
    c = torch.empty_like(a)
    kernel[(1,)](a, b, c, precision)
    return c * factor
