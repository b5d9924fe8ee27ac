import torch
from marks import crashes, needs_gpu


@needs_gpu
@crashes
def loss_with_a_classifier_past_2_to_the_31(provoked):
    """A class's offset is computed in int32. Only the last classes have logits that are not 0."""
    from cut_cross_entropy import linear_cross_entropy

    width = 4096
    e = torch.full((1, width), 1 / 256, dtype=torch.bfloat16)
    c = torch.zeros(2**19 + 64 if provoked else 128, width, dtype=torch.bfloat16)
    c[-64:] = 1
    first = torch.zeros(1, dtype=torch.int64)
    return linear_cross_entropy(e, c, first).cpu(), (e @ c.T).float().logsumexp(-1)[0].cpu()
