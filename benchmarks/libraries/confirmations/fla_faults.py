import math

import torch
from marks import crashes, needs_gpu, raises


@raises(ZeroDivisionError)
def gated_rms_norm_of_no_tokens(provoked):
    """Backward shares the tokens among as many programs as there are tokens, or fewer."""
    from fla.modules.norm.fused_norm_gate import rms_norm_gated

    x, bias = torch.ones(0 if provoked else 2, 64), torch.zeros(64, requires_grad=True)
    rms_norm_gated(x, torch.zeros_like(x), torch.ones(64), bias, "sigmoid").sum().backward()
    return bias.grad, torch.full((64,), len(x) / 2)


def convolution_step_with_transposed_cache(provoked):
    """The launcher makes the cache contiguous, so it is a copy that takes the new token."""
    from fla.modules.causal_conv1d.ops import causal_conv1d_update

    cache = torch.zeros(1, 4, 8).mT if provoked else torch.zeros(1, 8, 4)
    causal_conv1d_update(torch.ones(1, 1, 8), cache, weight=torch.ones(8, 4))
    return cache[..., -1], torch.ones(1, 8)


def convolution_of_an_empty_sequence(provoked):
    """Its state is passed on whole, but the first slot's gradient is never computed."""
    from fla.modules.causal_conv1d.ops import causal_conv1d

    state, ends = torch.ones(2, 8, 4, requires_grad=True), torch.tensor([0, 1 - provoked, 2])
    _, last = causal_conv1d(
        torch.ones(1, 2, 8),
        torch.ones(8, 4),
        initial_state=state,
        output_final_state=True,
        cu_seqlens=ends,
    )
    last.sum().backward()
    return state.grad[0], (torch.arange(4) >= ends[1]).expand(8, 4)


@needs_gpu
@crashes
def delta_rule_with_misaligned_query(provoked):
    """With `q` not on 16 bytes, a binary of Triton 3.6 that backward tunes over crashes."""
    from fla.ops.delta_rule.chunk import chunk_delta_rule

    shape, start = (3, 19, 2, 64), int(provoked)
    q = torch.ones(math.prod(shape) + 1, dtype=torch.bfloat16)[start:][: math.prod(shape)]
    k = torch.full(shape, 1 / 8, dtype=torch.bfloat16)
    v, state = torch.zeros_like(k), torch.zeros(3, 2, 64, 64, requires_grad=True)
    beta = torch.zeros_like(k[..., 0])  # so each token only reads the first state
    out, last = chunk_delta_rule(
        q.view(shape), k, v, beta, scale=1.0, initial_state=state, output_final_state=True
    )
    (out.sum() + last.sum()).backward()
    return state.grad, torch.full_like(state, 19 + 1)
