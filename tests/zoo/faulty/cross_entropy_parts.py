"""A right cross-entropy for inference, in pieces."""

import torch
import triton
import triton.language as tl

BLOCK = tl.constexpr(4096)


@triton.jit
def row_loss(ROW, target, N, ignore_index):
    peak, total, picked = float("-inf"), 0.0, 0.0
    for start in range(0, N, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(ROW + cols, cols < N, other=float("-inf")).to(tl.float32)
        picked += tl.sum(tl.where(cols == target, x, 0.0))
        new_peak = tl.maximum(peak, tl.max(x))
        total = total * tl.exp(peak - new_peak) + tl.sum(tl.exp(x - new_peak))
        peak = new_peak
    return tl.where(target == ignore_index, 0.0, peak - picked + tl.log(total))


@triton.jit
def loss_kernel(X, TARGET, LOSS, stride, N, ignore_index):
    row = tl.program_id(0).to(tl.int64)
    tl.store(LOSS + row, row_loss(X + row * stride, tl.load(TARGET + row), N, ignore_index))


def losses(logits):
    return logits.new_empty(len(logits), dtype=torch.float32)
