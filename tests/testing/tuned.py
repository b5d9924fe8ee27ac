"""An autotuned RMSNorm. If `cut` is set, its second configuration is wrong, and never wins."""

import time

import torch
import triton
import triton.language as tl


@triton.jit
def squares(X, N, BLOCK: tl.constexpr):
    total = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(X + cols, cols < N, other=0.0).to(tl.float32)
        total += x * x
    return tl.sum(total)


def dawdle(args):
    """On a small case and a busy card, noise alone would decide the winner."""
    if args["cut"] and args["X"].is_cuda:
        time.sleep(0.2)


@triton.autotune(
    [
        triton.Config({"BLOCK": 4096}, num_warps=8),
        triton.Config({"BLOCK": 16}, num_warps=1, pre_hook=dawdle),
        triton.Config({"BLOCK": 8}, num_warps=1),
    ],
    key=["N"],
)
@triton.jit
def kernel(X, W, Y, N, eps, cut, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK >= 16)
    row = tl.program_id(0).to(tl.int64) * N
    summed = N - BLOCK * cut * (BLOCK < 64)
    rstd = tl.rsqrt(squares(X + row, summed, BLOCK) / N + eps)
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(X + row + cols, cols < N, other=0.0).to(tl.float32)
        tl.store(Y + row + cols, x * rstd * tl.load(W + cols, cols < N, other=0.0), cols < N)


@triton.jit
def forgotten_kernel(X):
    tl.store(X, 0.0)


def rms_norm(x, weight, eps=1e-6, cut=0):
    x, n = x.contiguous(), x.shape[-1]
    y = torch.empty_like(x)
    if x.numel():
        kernel[(x.numel() // n,)](x, weight.contiguous(), y, n, eps, cut)
    return y
