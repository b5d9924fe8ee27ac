import torch
from marks import raises


@raises(ZeroDivisionError)
def gated_rms_norm_of_no_tokens(provoked):
    """Backward shares the tokens among as many programs as there are tokens, or fewer."""
    from fla.modules.norm.fused_norm_gate import rms_norm_gated

    x, bias = torch.ones(0 if provoked else 2, 64), torch.zeros(64, requires_grad=True)
    rms_norm_gated(x, torch.zeros_like(x), torch.ones(64), bias, "sigmoid").sum().backward()
    return bias.grad, torch.full((64,), len(x) / 2)
