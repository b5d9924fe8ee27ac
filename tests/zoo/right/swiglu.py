"""SwiGLU, silu(gate) * up, over flattened tensors."""

import torch
import triton
import triton.language as tl

BLOCK = 2048


@triton.jit
def forward_kernel(GATE, UP, Y, size, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(GATE + at, at < size).to(tl.float32)
    up = tl.load(UP + at, at < size).to(tl.float32)
    tl.store(Y + at, gate * tl.sigmoid(gate) * up, at < size)


@triton.jit
def backward_kernel(DY, GATE, UP, DGATE, DUP, size, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    dy = tl.load(DY + at, at < size).to(tl.float32)
    gate = tl.load(GATE + at, at < size).to(tl.float32)
    up = tl.load(UP + at, at < size).to(tl.float32)
    sigmoid = tl.sigmoid(gate)
    tl.store(DGATE + at, dy * up * sigmoid * (1 + gate * (1 - sigmoid)), at < size)
    tl.store(DUP + at, dy * gate * sigmoid, at < size)


class SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up):
        gate, up, y = gate.contiguous(), up.contiguous(), gate.new_empty(gate.shape)
        forward_kernel[(triton.cdiv(y.numel(), BLOCK),)](gate, up, y, y.numel(), BLOCK)
        ctx.save_for_backward(gate, up)
        return y

    @staticmethod
    def backward(ctx, dy):
        gate, up = ctx.saved_tensors
        dgate, dup = gate.new_empty(gate.shape), up.new_empty(up.shape)
        grid = (triton.cdiv(dy.numel(), BLOCK),)
        backward_kernel[grid](dy.contiguous(), gate, up, dgate, dup, dy.numel(), BLOCK)
        return dgate, dup


def swiglu(gate, up):
    return SwiGLU.apply(gate, up)
