"""Rotary embedding through torch.library.triton_op, which lets a compiler see the kernel."""

import torch
import triton
import triton.language as tl
from torch.library import triton_op, wrap_triton

ROWS = 128


@triton.jit
def kernel(X, COS, SIN, Y, count, length, heads, step, gap, HALF: tl.constexpr, ROWS: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    pairs, inside = tl.arange(0, HALF)[None, :], rows < count
    angle, at = rows // heads % length * HALF + pairs, rows * 2 * HALF + pairs * step
    cos = tl.load(COS + angle, inside).to(tl.float32)
    sin = tl.load(SIN + angle, inside).to(tl.float32)
    first = tl.load(X + at, inside).to(tl.float32)
    second = tl.load(X + at + gap, inside).to(tl.float32)
    tl.store(Y + at, first * cos - second * sin, inside)
    tl.store(Y + at + gap, first * sin + second * cos, inside)


@triton_op("wrapped_triton::rotary", mutates_args=())
def rotary(
    x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, interleaved: bool
) -> torch.Tensor:
    batch, length, heads, size = x.shape
    y, count, half = x.new_empty(x.shape), batch * length * heads, size // 2
    step, gap = (2, 1) if interleaved else (1, half)
    x, cos, sin = x.contiguous(), cos.contiguous(), sin.contiguous()
    launch = wrap_triton(kernel)[((count + ROWS - 1) // ROWS,)]
    launch(x, cos, sin, y, count, length, heads, step, gap, HALF=half, ROWS=ROWS, num_warps=8)
    return y


def save(ctx, inputs, output):
    ctx.save_for_backward(*inputs[1:3])
    ctx.interleaved = inputs[3]


def gradients(ctx, dy):
    cos, sin = ctx.saved_tensors
    return rotary(dy, cos, -sin, ctx.interleaved), None, None, None


rotary.register_autograd(gradients, setup_context=save)
