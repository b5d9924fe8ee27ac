import torch
import torch.nn.functional as F
from marks import crashes, needs_gpu, raises


def _gradient(output, leaf, grad=None):
    return torch.autograd.grad(output, leaf, grad, retain_graph=True)[0].clone()


def cross_entropy_with_transposed_logits(provoked):
    """The gradient is written to a contiguous copy, and backward returns the logits themselves."""
    from liger_kernel.transformers.cross_entropy import LigerCrossEntropyLoss

    x, target = torch.randn(4, 4, requires_grad=True), torch.arange(4)
    logits = x.clone().T if provoked else x.clone()
    right = _gradient(F.cross_entropy(logits, target), x)
    return _gradient(LigerCrossEntropyLoss()(logits, target), x), right


def linear_cross_entropy_in_a_second_backward(provoked):
    """Backward scales the saved gradients in place, and nothing refuses a second one."""
    from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss

    x, weight, target = torch.randn(4, 8, requires_grad=True), torch.randn(5, 8), torch.arange(4)
    loss = 2 * LigerFusedLinearCrossEntropyLoss()(weight, x, target)
    if provoked:
        _gradient(loss, x)
    return _gradient(loss, x), _gradient(2 * F.cross_entropy(x @ weight.T, target), x)


def linear_cross_entropy_of_frozen_features(provoked):
    """Gradients are computed only if the features need one, so the weight gets none."""
    from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss

    x, target = torch.randn(4, 8, requires_grad=not provoked), torch.arange(4)
    weight = torch.randn(5, 8, requires_grad=True)
    right = _gradient(F.cross_entropy(x @ weight.T, target), weight)
    weight.grad = torch.zeros_like(weight)
    LigerFusedLinearCrossEntropyLoss()(weight, x, target).backward()
    return weight.grad, right


def embedding_of_a_frequent_word(provoked):
    """Its gradient is summed in the table's dtype, where 2048 + 1 is 2048."""
    from liger_kernel.ops.experimental.embedding import LigerEmbeddingFunction

    uses = 4096 if provoked else 1024
    table = torch.zeros(1, 128, dtype=torch.float16, requires_grad=True)
    words = LigerEmbeddingFunction.apply(table, torch.zeros(uses, dtype=torch.int64))
    return _gradient(words, table, torch.ones_like(words)), torch.full((1, 128), uses)


def group_norm_in_float16(provoked):
    """The parameters' gradients are rounded to bfloat16 on their way, which has no 257."""
    from liger_kernel.transformers.group_norm import LigerGroupNorm

    width = 257 if provoked else 256
    norm, x = LigerGroupNorm(1, 1).half(), torch.randn(1, 1, width).half()
    return _gradient(norm(x), norm.bias, torch.ones_like(x)), torch.full((1,), width)


def group_norm_of_a_large_batch(provoked):
    """Each sample adds to the parameters' gradients in their own dtype, where 2048 + 1 is 2048."""
    from liger_kernel.transformers.group_norm import LigerGroupNorm

    batch = 2304 if provoked else 64
    norm, x = LigerGroupNorm(1, 1).half(), torch.randn(batch, 1, 2).half()
    return _gradient(norm(x), norm.bias, torch.full_like(x, 0.5)), torch.full((1,), batch)


def group_norm_of_close_values(provoked):
    """The variance is the mean square less the squared mean, and those cancel."""
    from liger_kernel.transformers.group_norm import LigerGroupNorm

    x = torch.tensor([[[3.0, 3.002 if provoked else 4.0]]])
    return LigerGroupNorm(1, 1)(x), F.group_norm(x, 1, eps=1e-6)


@needs_gpu
@raises(RuntimeError)
def embedding_of_a_wide_table(provoked):
    """Blocks of 128 columns lie along the grid's second axis, which ends at 65,535."""
    from liger_kernel.ops.experimental.embedding import LigerEmbeddingFunction

    table = torch.randn(1, 128 * (65_536 if provoked else 65_535))
    return LigerEmbeddingFunction.apply(table, torch.zeros(1, dtype=torch.int64)), table


@needs_gpu
@crashes
def neighborhood_attention_past_2_to_the_31(provoked):
    """A sequence's offset is computed in int32. A lone token attends only to itself."""
    from liger_kernel.ops.fused_neighborhood_attention import (
        LigerFusedNeighborhoodAttentionFunction as Attention,
    )

    x = torch.randn(2**26 + 64 if provoked else 64, 1, 1, 32, dtype=torch.bfloat16)
    return Attention.apply(x, x, x)[-64:].cpu(), x[-64:].cpu()
