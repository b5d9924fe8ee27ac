"""Cross-entropy on tiles of rows, addressed through block pointers."""

import torch
import triton
import triton.language as tl

ROWS = tl.constexpr(8)
COLS = tl.constexpr(1024)


@triton.jit
def tile(BASE, first, start, M, N):
    # A block pointer's offsets are int32, so the row goes into its base.
    return tl.make_block_ptr(
        BASE + first * N, (M - first, N), (N, 1), (0, start), (ROWS, COLS), (1, 0)
    )


@triton.jit
def vector(BASE, first, M):
    return tl.make_block_ptr(BASE + first, (M - first,), (1,), (0,), (ROWS,), (0,))


@triton.jit
def read_column(BASE, first, M):
    return tl.load(vector(BASE, first, M), boundary_check=(0,), padding_option="zero")[:, None]


@triton.jit
def forward_kernel(X, TARGET, LOSS, PEAK, LOG_TOTAL, M, N):
    first = tl.program_id(0).to(tl.int64) * ROWS
    target = read_column(TARGET, first, M)
    block = tl.make_block_ptr(X + first * N, (M - first, N), (N, 1), (0, 0), (ROWS, COLS), (1, 0))
    peak = tl.full([ROWS], float("-inf"), tl.float32)
    total, picked = tl.zeros([ROWS], tl.float32), tl.zeros([ROWS], tl.float32)
    for start in range(0, N, COLS):
        cols = start + tl.arange(0, COLS)[None, :]
        x = tl.load(block, boundary_check=(0, 1), padding_option="zero").to(tl.float32)
        picked += tl.sum(tl.where(cols == target, x, 0.0), 1)
        x = tl.where(cols < N, x, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(x, 1))
        base = tl.where(new_peak == float("-inf"), 0.0, new_peak)  # all may be masked so far
        total = total * tl.exp(peak - base) + tl.sum(tl.exp(x - base[:, None]), 1)
        peak = new_peak
        block = tl.advance(block, (0, COLS))
    # Kept apart, since the log-sum-exp of large logits has too few digits left.
    tl.store(vector(PEAK, first, M), peak, boundary_check=(0,))
    tl.store(vector(LOG_TOTAL, first, M), tl.log(total), boundary_check=(0,))
    tl.store(vector(LOSS, first, M), peak - picked + tl.log(total), boundary_check=(0,))


@triton.jit
def backward_kernel(DLOSS, X, TARGET, PEAK, LOG_TOTAL, DX, M, N):
    first = tl.program_id(0).to(tl.int64) * ROWS
    target, dloss = read_column(TARGET, first, M), read_column(DLOSS, first, M)
    peak, log_total = read_column(PEAK, first, M), read_column(LOG_TOTAL, first, M)
    for start in range(0, N, COLS):
        x = tl.load(tile(X, first, start, M, N), boundary_check=(0, 1), padding_option="zero")
        is_target = start + tl.arange(0, COLS)[None, :] == target
        dx = (tl.exp(x.to(tl.float32) - peak - log_total) - is_target.to(tl.float32)) * dloss
        tl.store(tile(DX, first, start, M, N), dx.to(DX.dtype.element_ty), boundary_check=(0, 1))


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, target):
        x, target = x.contiguous(), target.contiguous()
        loss = x.new_empty(len(x), dtype=torch.float32)
        sums = torch.empty_like(loss), torch.empty_like(loss)
        forward_kernel[(triton.cdiv(len(x), ROWS.value),)](x, target, loss, *sums, *x.shape)
        ctx.save_for_backward(x, target, *sums)
        return loss

    @staticmethod
    def backward(ctx, dloss):
        x, target, *sums = ctx.saved_tensors
        dx, grid = x.new_empty(x.shape), (triton.cdiv(len(x), ROWS.value),)
        backward_kernel[grid](dloss.contiguous(), x, target, *sums, dx, *x.shape)
        return dx, None


def cross_entropy(logits, labels, reduction="mean", ignore_index=-100):
    counted = labels != ignore_index
    loss = CrossEntropy.apply(logits, labels).where(counted, 0)
    if reduction == "none":
        return loss
    return loss.sum() / (counted.sum() if reduction == "mean" else 1)
