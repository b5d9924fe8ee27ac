"""Classes from 8,192 on are left out."""

import cross_entropy_parts as parts


def cross_entropy(logits, target, ignore_index=-100):
    (M, N), loss = logits.shape, parts.losses(logits)
    width = min(N, 8192)  # fault
    parts.loss_kernel[(M,)](logits.contiguous(), target.contiguous(), loss, N, width, ignore_index)
    return loss
