"""RMSNorm's registration with `torch.library`.

Both ops take any strides and return dense tensors, so no compiler can hand them a layout that
they do not expect. A call that nobody watches skips the dispatcher, and runs the same functions.
"""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from kvet_kernels import eager, launchers, plain

DTYPES = (torch.float32, torch.float16, torch.bfloat16)

# `custom_op` would do, but its wrappers cost more than a small launch.
library = torch.library.Library("kvet", "DEF")
library.define(
    "fused_rmsnorm_forward(Tensor x, Tensor weight, float eps) -> (Tensor y, Tensor rstd)",
    tags=(torch.Tag.pt2_compliant_tag,),
)
# needs_dw decides dw's shape, and DTensor's cache of shapes is keyed on ints but not on bools.
library.define(
    "fused_rmsnorm_backward(Tensor dy, Tensor x, Tensor weight, Tensor rstd, int needs_dw)"
    " -> (Tensor dx, Tensor dw)",
    tags=(torch.Tag.pt2_compliant_tag,),
)
forward_op = torch.ops.kvet.fused_rmsnorm_forward.default
backward_op = torch.ops.kvet.fused_rmsnorm_backward.default


def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    """x / sqrt(mean(x^2) + eps) * weight over the last dimension, in x's dtype."""
    y: Tensor
    if not eager.is_plain(x, weight):
        refuse_tangents(x, weight)
        y = forward_op(x, weight, eps)[0]
    elif torch.is_grad_enabled() and (x.requires_grad or weight.requires_grad):
        y = _with_autograd(x, weight, float(eps))
    else:
        y = _forward(x, weight, float(eps))[0]
    return y


def refuse_tangents(*tensors: Tensor) -> None:
    """PyTorch would take a registered op's tangent to be zero, without a word."""
    for tensor in tensors:
        if unpack_dual(tensor).tangent is not None:
            raise NotImplementedError("kvet_kernels.rms_norm has no forward-mode derivative")


def _check(x: Tensor, weight: Tensor) -> None:
    if x.dtype not in DTYPES or weight.dtype not in DTYPES:
        raise TypeError(
            f"rms_norm takes float32, float16 and bfloat16, not {x.dtype} with {weight.dtype}"
        )
    if x.dim() == 0 or weight.dim() != 1 or weight.shape[0] != x.shape[-1]:
        raise ValueError(
            f"rms_norm needs a weight with the shape of x's last dimension, "
            f"but x is {tuple(x.shape)} and weight is {tuple(weight.shape)}"
        )
    if x.device != weight.device:
        raise ValueError(
            f"rms_norm needs one device, but x is on {x.device} and weight on {weight.device}"
        )


def _dense_like(x: Tensor) -> Tensor:
    return torch.empty_like(x, memory_format=torch.contiguous_format)


def forward_outputs(x: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    _check(x, weight)
    # As a keyword, a size takes half as long to parse.
    return _dense_like(x), x.new_empty(size=x.shape[:-1], dtype=torch.float32)


def backward_outputs(
    dy: Tensor, x: Tensor, weight: Tensor, rstd: Tensor, needs_dw: int
) -> tuple[Tensor, Tensor]:
    _check(x, weight)
    if dy.shape != x.shape or rstd.shape != x.shape[:-1] or rstd.dtype != torch.float32:
        raise ValueError("rms_norm's backward needs a dy shaped like x, and the forward's rstd")
    if not dy.device == rstd.device == x.device:
        raise ValueError("rms_norm's backward needs dy, x and rstd on one device")
    return _dense_like(x), weight.new_empty(size=weight.shape if needs_dw else (0,))


def engine_for(x: Tensor) -> ModuleType:
    return launchers if (x.is_cuda or launchers.INTERPRETED) and x.numel() > 0 else plain


def _forward(x: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    y, rstd = forward_outputs(x, weight, eps)
    engine_for(x).forward(x, weight, eps, y, rstd)
    return y, rstd


def _backward(
    dy: Tensor, x: Tensor, weight: Tensor, rstd: Tensor, needs_dw: int
) -> tuple[Tensor, Tensor]:
    dx, dw = backward_outputs(dy, x, weight, rstd, needs_dw)
    engine_for(x).backward(dy, x, weight, rstd, dx, dw if needs_dw else None)
    return dx, dw


def run_backward(dy: Tensor, x: Tensor, weight: Tensor, rstd: Tensor, needs_dw: bool) -> Any:
    # With gradients on, the op's own formula must be there to refuse a second derivative.
    is_plain = not torch.is_grad_enabled() and eager.is_plain(dy, x, weight)
    return (_backward if is_plain else backward_op)(dy, x, weight, rstd, int(needs_dw))


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(inputs[0], inputs[1], output[1])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, dy: Tensor | None, *_: None) -> tuple[Tensor | None, Tensor | None, None]:
    if dy is None:
        return None, None, None
    needs_dx, needs_dw = ctx.needs_input_grad[:2]
    x, weight, rstd = ctx.saved_tensors
    dx, dw = run_backward(dy, x, weight, rstd, needs_dw)
    return dx if needs_dx else None, dw if needs_dw else None, None


def second_derivative(ctx: Any, *grads: Tensor) -> None:
    raise NotImplementedError("kvet_kernels.rms_norm has no second derivative")


class FusedRMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        y, rstd = _forward(x, weight, eps)
        ctx.save_for_backward(x, weight, rstd)
        ctx.set_materialize_grads(False)
        return y

    backward = staticmethod(_gradients)


_with_autograd = eager.bare_apply(FusedRMSNorm)

library.impl("fused_rmsnorm_forward", _forward, "CompositeExplicitAutograd")
library.impl("fused_rmsnorm_backward", _backward, "CompositeExplicitAutograd")
torch.library.register_fake(forward_op, forward_outputs, lib=library)
torch.library.register_fake(backward_op, backward_outputs, lib=library)
torch.library.register_autograd(
    forward_op, _gradients, setup_context=_save_for_backward, lib=library
)
torch.library.register_autograd(backward_op, second_derivative, lib=library)
