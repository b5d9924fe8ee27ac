"""Cross-entropy with two outputs for each row: the loss and the log-sum-exp."""

import torch
import triton
import triton.language as tl

BLOCK = 1024


@triton.jit
def forward_kernel(LOGITS, TARGET, LOSS, LSE, PEAK, TOTAL, V, ignore_index, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    LOGITS += row * V
    peaks = tl.full([BLOCK], float("-inf"), tl.float32)
    for start in range(0, V, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(LOGITS + cols, cols < V, other=float("-inf")).to(tl.float32)
        peaks = tl.maximum(peaks, x)
    peak = tl.max(peaks)
    sums = tl.zeros([BLOCK], tl.float32)
    for start in range(0, V, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(LOGITS + cols, cols < V, other=float("-inf")).to(tl.float32)
        sums += tl.exp(x - peak)
    total = tl.sum(sums)
    target = tl.load(TARGET + row)
    counted = target != ignore_index
    chosen = tl.load(LOGITS + target, counted, other=0.0).to(tl.float32)
    tl.store(LOSS + row, tl.where(counted, peak - chosen + tl.log(total), 0.0))
    tl.store(LSE + row, peak + tl.log(total))
    # Kept apart for backward: the log-sum-exp of large logits has too few digits left.
    tl.store(PEAK + row, peak)
    tl.store(TOTAL + row, total)


@triton.jit
def backward_kernel(
    DLOSS, DLSE, LOGITS, TARGET, PEAK, TOTAL, DLOGITS, V, ignore_index, BLOCK: tl.constexpr
):
    row = tl.program_id(0).to(tl.int64)
    target = tl.load(TARGET + row)
    dloss = tl.where(target != ignore_index, tl.load(DLOSS + row), 0.0)
    scale = (dloss + tl.load(DLSE + row)) / tl.load(TOTAL + row)
    peak = tl.load(PEAK + row)
    for start in range(0, V, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(LOGITS + row * V + cols, cols < V, other=float("-inf")).to(tl.float32)
        dx = tl.exp(x - peak) * scale - tl.where(cols == target, dloss, 0.0)
        tl.store(DLOGITS + row * V + cols, dx, cols < V)


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, target, ignore_index):
        logits, target = logits.contiguous(), target.contiguous()
        M, V = logits.shape
        loss, lse, peak, total = (logits.new_empty(M, dtype=torch.float32) for _ in range(4))
        forward_kernel[(M,)](logits, target, loss, lse, peak, total, V, ignore_index, BLOCK)
        ctx.save_for_backward(logits, target, peak, total)
        ctx.ignore_index = ignore_index
        return loss, lse

    @staticmethod
    def backward(ctx, dloss, dlse):
        logits, target, peak, total = ctx.saved_tensors
        M, V = logits.shape
        dloss, dlse, dlogits = dloss.contiguous(), dlse.contiguous(), logits.new_empty(M, V)
        backward_kernel[(M,)](
            dloss, dlse, logits, target, peak, total, dlogits, V, ctx.ignore_index, BLOCK
        )
        return dlogits, None, None


def cross_entropy(logits, target, ignore_index=-100):
    return CrossEntropy.apply(logits, target, ignore_index)


def reference(logits, target, ignore_index=-100):
    # At least float32, and float64 stays float64.
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    lse = logits.logsumexp(-1)
    counted = target != ignore_index
    chosen = logits.gather(-1, torch.where(counted, target, 0)[:, None])[:, 0]
    return torch.where(counted, lse - chosen, 0.0), lse
