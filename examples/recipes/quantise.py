"""Turns each block of 64 elements into int8, with a scale of its own."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def kernel(X, Q, SCALES):
    at = tl.program_id(0).to(tl.int64) * 64 + tl.arange(0, 64)
    x = tl.load(X + at).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(x)), 1e-12) / 127
    tl.store(Q + at, libdevice.rint(x / scale))
    tl.store(SCALES + tl.program_id(0), scale)


def quantise(x):
    q = x.new_empty(x.shape, dtype=torch.int8)
    scales = x.new_empty((len(x), x.shape[1] // 64), dtype=torch.float32)
    kernel[(scales.numel(),)](x.contiguous(), q, scales)
    return q, scales


def inputs(draw):
    shape = draw.size("rows"), draw.size("width", multiple_of=64)
    return {"x": draw.tensor("x", shape, grad=False)}


def reference(x):
    blocks = x.float().unflatten(1, (-1, 64))
    scales = blocks.abs().amax(-1).clamp(min=1e-12) / 127
    return (blocks / scales[..., None]).round().flatten(1).to(torch.int8), scales
