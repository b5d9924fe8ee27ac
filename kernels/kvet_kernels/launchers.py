"""Runs RMSNorm's kernels on tensors of any rank and layout."""

import math
from contextlib import nullcontext
from typing import Any

import torch
import triton
from torch import Tensor

from kvet_kernels import kernels, plans
from kvet_kernels.launch import Launch

INTERPRETED = not isinstance(kernels.forward_kernel, triton.JITFunction)
_ABSENT = None, (None, None, None)


def forward(
    x: Tensor,
    weight: Tensor,
    eps: float,
    y: Tensor,
    rstd: Tensor,
    residual: Tensor | None = None,
    total: Tensor | None = None,
) -> None:
    m, n = rstd.numel(), weight.numel()
    x, x_form = _matrix(x, n)
    residual, r_form = _ABSENT if residual is None else _matrix(residual, n)
    launch = plans.forward(x.device, m, n, eps, x_form, r_form, (weight.dtype, 0, *weight.stride()))
    _run(launch, x, residual, weight, y, total, rstd)


def backward(
    dy: Tensor,
    x: Tensor,
    weight: Tensor,
    rstd: Tensor,
    dx: Tensor,
    dw: Tensor | None,
    dtotal: Tensor | None = None,
) -> None:
    m, n = rstd.numel(), weight.numel()
    x, x_form = _matrix(x, n)
    dy, dy_form = _matrix(dy, n)
    dtotal, dtotal_form = _ABSENT if dtotal is None else _matrix(dtotal, n)
    forms = dy_form, dtotal_form, x_form
    plan = plans.backward(
        x.device, m, n, forms, (weight.dtype, 0, *weight.stride()), dw is not None
    )
    # A lone program's part of dw is all of it.
    partial = dw if dw is None or plan.last is None else rstd.new_empty(size=(plan.programs, n))
    tensors = dy, dtotal, x, weight, rstd.contiguous(), dx, partial
    if plan.blocks > 1 and plan.last:
        parts = rstd.new_full((m, plan.blocks), math.nan)
        undone = rstd.new_empty(size=(plan.first.programs,), dtype=torch.int64)
        _run(plan.first, *tensors, parts, undone)
        _run(plan.last, *tensors, parts, undone, dw)
    else:
        _run(plan.first, *tensors)
        if plan.last:
            _run(plan.last, partial, dw)


def _run(launch: Launch, *tensors: Any) -> None:
    if not launch.repeat(tensors):
        # Triton launches on the current device, whichever holds the tensors.
        with torch.cuda.device(tensors[0].device) if tensors[0].is_cuda else nullcontext():
            binary = launch.kernel[(launch.programs,)](*tensors, *launch.scalars, **launch.options)
            launch.remember(binary, tensors)


def _matrix(tensor: Tensor, width: int) -> tuple[Tensor, plans.Form]:
    rows, strides = _as_rows(tensor, width)
    return rows, (rows.dtype, strides[0], strides[1])


def _as_rows(tensor: Tensor, width: int) -> tuple[Tensor, tuple[int, ...]]:
    """Copies only where the leading dimensions have no common stride.

    Rows and strides come from the same view: the tensor's own stride(0) may be a whole batch's."""
    if tensor.is_contiguous():
        return tensor, (width, 1)
    rows = tensor.reshape(-1, width)
    return rows, rows.stride()
