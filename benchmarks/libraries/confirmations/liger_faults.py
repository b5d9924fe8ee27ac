import torch
import torch.nn.functional as F
from marks import needs_gpu


def _gradient(output, leaf, grad=None):
    return torch.autograd.grad(output, leaf, grad, retain_graph=True)[0].clone()


@needs_gpu  # the interpreter's scalars have no `to`
def swiglu_in_a_second_backward(provoked):
    """The first one leaves gradients in the saved inputs, and nothing refuses the second."""
    from liger_kernel.ops.swiglu import LigerSiLUMulFunction

    a, b = torch.randn(4, 8, requires_grad=True), torch.randn(4, 8)
    right = _gradient((F.silu(a) * b).sum(), a)
    got = LigerSiLUMulFunction.apply(a.clone(), b.clone()).sum()
    if provoked:
        _gradient(got, a)
    return _gradient(got, a), right
