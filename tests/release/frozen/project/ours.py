"""A user's kernels. `widest` and `past_the_row` are wrong."""

import torch
import triton
import triton.language as tl


def rms_norm(x, weight, eps=1e-6):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * weight).to(x.dtype)


def widest(x, weight, eps=1e-6, most=8):
    return rms_norm(x, weight, eps) * (2 if x.shape[-1] > most else 1)


def layer_norm(x, weight, bias=None, eps=1e-5):
    centred = x.float() - x.float().mean(-1, keepdim=True)
    y = rms_norm(centred, weight, eps)
    return (y if bias is None else y + bias).to(x.dtype)


def lookup(table, rows, scale):
    return table[rows] * scale


def double(x):
    return x * 2


@triton.jit
def double_kernel(X, Y, BLOCK: tl.constexpr):
    places = tl.arange(0, BLOCK)
    tl.store(Y + places, tl.load(X + places) * 2)


def past_the_row(x):
    y = torch.empty_like(x)
    double_kernel[(1,)](x, y, BLOCK=8)
    return y
