"""It follows the row stride of the logits, but not their column stride."""

import cross_entropy_parts as parts


def cross_entropy(logits, target, ignore_index=-100):
    (M, N), target, loss = logits.shape, target.contiguous(), parts.losses(logits)
    parts.loss_kernel[(M,)](logits, target, loss, logits.stride(0), N, ignore_index)  # fault
    return loss
