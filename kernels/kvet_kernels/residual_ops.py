"""The registration of RMSNorm with the residual sum that comes before it in a transformer block."""

from typing import Any

import torch
from torch import Tensor

from kvet_kernels import eager, ops

ops.library.define(
    "fused_add_rmsnorm_forward(Tensor x, Tensor residual, Tensor weight, float eps)"
    " -> (Tensor y, Tensor total, Tensor rstd)",
    tags=(torch.Tag.pt2_compliant_tag,),
)
ops.library.define(
    "fused_add_rmsnorm_backward(Tensor dtotal, Tensor dy, Tensor total, Tensor weight, Tensor rstd,"
    " int needs_dw) -> (Tensor dx, Tensor dw)",
    tags=(torch.Tag.pt2_compliant_tag,),
)
forward_op = torch.ops.kvet.fused_add_rmsnorm_forward.default
backward_op = torch.ops.kvet.fused_add_rmsnorm_backward.default


def add_rms_norm(
    x: Tensor, residual: Tensor, weight: Tensor, eps: float = 1e-6
) -> tuple[Tensor, Tensor]:
    """`rms_norm(x + residual, weight, eps)` in x's dtype, and `x + residual`."""
    if not eager.is_plain(x, residual, weight):
        ops.refuse_tangents(x, residual, weight)
        y, total, _ = forward_op(x, residual, weight, eps)
    elif torch.is_grad_enabled() and (
        x.requires_grad or residual.requires_grad or weight.requires_grad
    ):
        y, total = _with_autograd(x, residual, weight, float(eps))
    else:
        y, total, _ = _forward(x, residual, weight, float(eps))
    return y, total


def _require_like(tensor: Tensor, x: Tensor, name: str) -> None:
    if tensor.dtype not in ops.DTYPES:
        raise TypeError(f"add_rms_norm takes float32, float16 and bfloat16, not {tensor.dtype}")
    if tensor.shape != x.shape or tensor.device != x.device:
        raise ValueError(
            f"add_rms_norm needs {name} with x's shape and device, {tuple(x.shape)} on {x.device}, "
            f"but it is {tuple(tensor.shape)} on {tensor.device}"
        )


def _forward_outputs(
    x: Tensor, residual: Tensor, weight: Tensor, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    y, rstd = ops.forward_outputs(x, weight, eps)
    _require_like(residual, x, "a residual")
    return y, torch.empty_like(y, dtype=torch.promote_types(x.dtype, residual.dtype)), rstd


def _backward_outputs(
    dtotal: Tensor, dy: Tensor, total: Tensor, weight: Tensor, rstd: Tensor, needs_dw: int
) -> tuple[Tensor, Tensor]:
    _require_like(dtotal, total, "the sum's gradient")
    return ops.backward_outputs(dy, total, weight, rstd, needs_dw)


def _forward(
    x: Tensor, residual: Tensor, weight: Tensor, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    y, total, rstd = _forward_outputs(x, residual, weight, eps)
    ops.engine_for(x).forward(x, weight, eps, y, rstd, residual, total)
    return y, total, rstd


def _backward(
    dtotal: Tensor, dy: Tensor, total: Tensor, weight: Tensor, rstd: Tensor, needs_dw: int
) -> tuple[Tensor, Tensor]:
    dx, dw = _backward_outputs(dtotal, dy, total, weight, rstd, needs_dw)
    ops.engine_for(total).backward(dy, total, weight, rstd, dx, dw if needs_dw else None, dtotal)
    return dx, dw


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    _, total, rstd = output
    ctx.save_for_backward(total, inputs[2], rstd)
    ctx.mark_non_differentiable(rstd)
    ctx.set_materialize_grads(False)


def _gradients(
    ctx: Any, dy: Tensor | None, dtotal: Tensor | None, *_: None
) -> tuple[Tensor | None, ...]:
    """x and the residual share one gradient, which autograd casts to the dtype of each."""
    needs_dw = ctx.needs_input_grad[2]
    if dy is None:
        return dtotal, dtotal, None, None
    total, weight, rstd = ctx.saved_tensors
    if dtotal is None:  # as in a model's last block
        dx, dw = ops.run_backward(dy, total, weight, rstd, needs_dw)
    else:
        is_plain = not torch.is_grad_enabled() and eager.is_plain(dtotal, dy, total, weight)
        run = _backward if is_plain else backward_op
        dx, dw = run(dtotal, dy, total, weight, rstd, int(needs_dw))
    return dx, dx, dw if needs_dw else None, None


class FusedAddRMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, residual: Tensor, weight: Tensor, eps: float
    ) -> tuple[Tensor, Tensor]:
        y, total, rstd = _forward(x, residual, weight, eps)
        ctx.save_for_backward(total, weight, rstd)
        ctx.set_materialize_grads(False)
        return y, total

    backward = staticmethod(_gradients)


_with_autograd = eager.bare_apply(FusedAddRMSNorm)

ops.library.impl("fused_add_rmsnorm_forward", _forward, "CompositeExplicitAutograd")
ops.library.impl("fused_add_rmsnorm_backward", _backward, "CompositeExplicitAutograd")
torch.library.register_fake(forward_op, _forward_outputs, lib=ops.library)
torch.library.register_fake(backward_op, _backward_outputs, lib=ops.library)
torch.library.register_autograd(
    forward_op, _gradients, setup_context=_save_for_backward, lib=ops.library
)
torch.library.register_autograd(backward_op, ops.second_derivative, lib=ops.library)
