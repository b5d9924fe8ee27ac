"""Softmax over the last dimension, in three passes."""

import torch
import triton
import triton.language as tl

BLOCK = tl.constexpr(1024)


@triton.jit
def forward_kernel(X, Y, N):
    at = tl.program_id(0).to(tl.int64) * N
    peaks = tl.full([BLOCK], float("-inf"), tl.float32)
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(X + at + cols, cols < N, other=float("-inf"))
        peaks = tl.maximum(peaks, x.to(tl.float32))
    peak = tl.max(peaks)
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(X + at + cols, cols < N, other=float("-inf"))
        total += tl.exp(x.to(tl.float32) - peak)
    denominator = tl.sum(total)
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(X + at + cols, cols < N, other=float("-inf"))
        tl.store(Y + at + cols, tl.exp(x.to(tl.float32) - peak) / denominator, cols < N)


@triton.jit
def backward_kernel(DY, Y, DX, N):
    at = tl.program_id(0).to(tl.int64) * N
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        y = tl.load(Y + at + cols, cols < N, other=0.0).to(tl.float32)
        total += y * tl.load(DY + at + cols, cols < N, other=0.0).to(tl.float32)
    dot = tl.sum(total)
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        y = tl.load(Y + at + cols, cols < N, other=0.0).to(tl.float32)
        dy = tl.load(DY + at + cols, cols < N, other=0.0).to(tl.float32)
        tl.store(DX + at + cols, y * (dy - dot), cols < N)


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        M, N = x.shape[:-1].numel(), x.shape[-1]
        y = x.new_empty(x.shape)
        forward_kernel[(M,)](x.contiguous(), y, N)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, dy):
        (y,) = ctx.saved_tensors
        M, N = y.shape[:-1].numel(), y.shape[-1]
        dx = torch.empty_like(y)
        backward_kernel[(M,)](dy.contiguous(), y, dx, N)
        return dx


def softmax(x):
    return Softmax.apply(x)
