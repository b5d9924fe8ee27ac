"""A mixture of small experts: a program holds one's whole layer, and walks over its tokens."""

import torch
import triton
import triton.language as tl

TILE = tl.constexpr(64)


@triton.jit
def tile(MATRIX, first, end, width):
    """The addresses of a tile of rows from `first`, and which of them exist."""
    rows, cols = first + tl.arange(0, TILE)[:, None], tl.arange(0, TILE)[None, :]
    return MATRIX + rows * width + cols, (rows < end) & (cols < width)


@triton.jit
def read(MATRIX, first, end, width):
    at, inside = tile(MATRIX, first, end, width)
    return tl.load(at, inside, other=0.0)


@triton.jit
def apply_kernel(TOKENS, LAYERS, BOUNDS, OUT, fan_in, fan_out):
    expert = tl.program_id(0)
    layer = read(LAYERS, expert * fan_in, (expert + 1) * fan_in, fan_out)
    end = tl.load(BOUNDS + expert + 1)
    for first in range(tl.load(BOUNDS + expert), end, TILE):
        at, inside = tile(OUT, first, end, fan_out)
        tl.store(at, tl.dot(read(TOKENS, first, end, fan_in), layer), inside)


@triton.jit
def store_gradient(TOKENS, DOUT, DLAYERS, start, end, fan_in, fan_out):
    total = tl.zeros([TILE, TILE], tl.float32)
    for first in range(start, end, TILE):
        tokens = read(TOKENS, first, end, fan_in)
        total = tl.dot(tl.trans(tokens), read(DOUT, first, end, fan_out), total)
    row = tl.program_id(0) * fan_in
    at, inside = tile(DLAYERS, row, row + fan_in, fan_out)
    tl.store(at, total, inside)


@triton.jit
def gradient_kernel(TOKENS, DOUT, BOUNDS, DLAYERS, fan_in, fan_out):
    start, end = tl.load(BOUNDS + tl.program_id(0)), tl.load(BOUNDS + tl.program_id(0) + 1)
    store_gradient(TOKENS, DOUT, DLAYERS, start, end, fan_in, fan_out)


def through(tokens, layers, bounds):
    out = tokens.new_empty(len(tokens), layers.shape[2])
    apply_kernel[(len(layers),)](tokens, layers.contiguous(), bounds, out, *layers.shape[1:])
    return out


class Experts(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tokens, layers, bounds, kernel):
        tokens, ctx.kernel = tokens.contiguous(), kernel
        ctx.save_for_backward(tokens, layers, bounds)
        return through(tokens, layers, bounds)

    @staticmethod
    def backward(ctx, dout):
        tokens, layers, bounds = ctx.saved_tensors
        dout, dlayers = dout.contiguous(), layers.new_empty(layers.shape)
        ctx.kernel[(len(layers),)](tokens, dout, bounds, dlayers, *layers.shape[1:])
        return through(dout, layers.mT, bounds), dlayers, None, None


def experts(tokens, layers, bounds):
    return Experts.apply(tokens, layers, bounds, gradient_kernel)
