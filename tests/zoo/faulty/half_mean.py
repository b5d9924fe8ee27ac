"""A row is not cast when it is loaded, so its sum overflows float16."""

import torch
import triton
import triton.language as tl


@triton.jit
def kernel(X, W, B, Y, N, eps, BLOCK: tl.constexpr):
    at, cols = tl.program_id(0).to(tl.int64) * N, tl.arange(0, BLOCK)
    x = tl.load(X + at + cols, cols < N, other=0.0)  # fault
    mean = tl.sum(x) / N
    centred = tl.where(cols < N, x - mean, 0.0)
    normed = centred * tl.rsqrt(tl.sum(centred * centred) / N + eps)
    weight, bias = tl.load(W + cols, cols < N), tl.load(B + cols, cols < N)
    tl.store(Y + at + cols, normed * weight + bias, cols < N)


def layer_norm(x, weight, bias, eps=1e-5):
    rows, width = x.shape[:-1].numel(), x.shape[-1]
    if width > 2048:
        raise ValueError("a row must fit one block")
    y = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    kernel[(rows,)](x.contiguous(), weight.contiguous(), bias.contiguous(), y, width, eps, 2048)
    return y
