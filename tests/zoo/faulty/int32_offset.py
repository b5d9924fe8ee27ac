"""The offset of a row wraps beyond 2^31 elements."""

import cross_entropy_parts as parts
import triton
import triton.language as tl
from cross_entropy_parts import row_loss


@triton.jit
def kernel(X, TARGET, LOSS, N, ignore_index):
    row = tl.program_id(0)
    at = row * N  # fault
    tl.store(LOSS + row, row_loss(X + at, tl.load(TARGET + row), N, ignore_index))


def cross_entropy(logits, target, ignore_index=-100):
    (M, N), loss = logits.shape, parts.losses(logits)
    kernel[(M,)](logits.contiguous(), target.contiguous(), loss, N, ignore_index)
    return loss
