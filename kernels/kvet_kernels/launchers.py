"""Runs RMSNorm's kernels on tensors of any rank and layout."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from kvet_kernels import kernels, tiling

INTERPRETED = not isinstance(kernels.forward_kernel, triton.JITFunction)
_AS_IT_IS = nullcontext()
_ABSENT = None, (None, None)


def forward(
    x: Tensor,
    weight: Tensor,
    eps: float,
    y: Tensor,
    rstd: Tensor,
    residual: Tensor | None = None,
    total: Tensor | None = None,
) -> None:
    n = x.shape[-1]
    m = x.numel() // n
    rows, x_strides = _as_rows(x, n)
    r_rows, r_strides = _ABSENT if residual is None else _as_rows(residual, n)
    tile = tiling.forward(n)
    inputs = (rows, r_rows, weight, y, total, rstd, *x_strides, *r_strides, weight.stride(0))
    with _on_device_of(x):
        if n <= tile.cols:
            kernels.forward_kernel[(_ceil_div(m, tile.rows),)](
                *inputs, m, n, eps, tile.rows, tile.cols, num_warps=tile.warps
            )
        else:
            blocks = _loop_count(_ceil_div(n, tile.cols))
            kernels.wide_forward_kernel[(m,)](
                *inputs, n, eps, blocks, tile.cols, num_warps=tile.warps
            )


def backward(
    dy: Tensor,
    x: Tensor,
    weight: Tensor,
    rstd: Tensor,
    dx: Tensor,
    dw: Tensor | None,
    dtotal: Tensor | None = None,
) -> None:
    n = x.shape[-1]
    m = x.numel() // n
    # Rows and strides come from the same view: x's own stride(0) may be a whole batch's.
    x_rows, x_strides = _as_rows(x, n)
    dy_rows, dy_strides = _as_rows(dy, n)
    strides = (*dy_strides, *x_strides, weight.stride(0))
    dtotal_rows, dtotal_strides = _ABSENT if dtotal is None else _as_rows(dtotal, n)
    multiprocessors, *capacities = _resources(x.device)
    read_bytes = x.element_size() + dy.element_size() + (0 if dtotal is None else dtotal.itemsize)
    tile = tiling.backward(n, read_bytes, *capacities)
    blocks = _ceil_div(n, tile.cols + tile.tail)
    most_programs = max(multiprocessors * tile.programs_per_multiprocessor // blocks, 1)
    tiles = _ceil_div(m, tile.rows * most_programs)
    programs = _ceil_div(m, tile.rows * tiles)
    # A lone program's part of dw is all of it.
    partial = dw if dw is None or programs == 1 else rstd.new_empty(size=(programs, n))
    with _on_device_of(x):
        dot = None
        if blocks > 1:
            dot = rstd.new_empty(m)
            kernels.wide_dot_kernel[(m,)](
                dy_rows, x_rows, weight, dot, *strides, n, _loop_count(blocks), tile.cols,
                num_warps=tile.warps,
            )  # fmt: skip
        kernels.backward_kernel[(programs * blocks,)](
            dy_rows, dtotal_rows, x_rows, weight, rstd.contiguous(), dot, dx, partial,
            *dtotal_strides, *strides, m, n, programs, _loop_count(tiles),
            tile.rows, tile.cols, tile.tail, tile.stages, num_warps=tile.warps,
        )  # fmt: skip
        if partial is not dw:
            total = tiling.column_sum(most_programs)
            kernels.column_sum_kernel[(_ceil_div(n, total.cols),)](
                partial, dw, programs, n, total.rows, total.cols, num_warps=total.warps
            )


def _as_rows(tensor: Tensor, width: int) -> tuple[Tensor, tuple[int, ...]]:
    """Copies only where the leading dimensions have no common stride."""
    if tensor.is_contiguous():
        return tensor, (width, 1)
    rows = tensor.reshape(-1, width)
    return rows, rows.stride()


def _ceil_div(total: int, part: int) -> int:
    return -(-total // part)


def _loop_count(count: int) -> Any:
    # With NumPy 2.4, Triton 3.6's interpreter cannot loop up to a plain argument.
    return tl.constexpr(count) if INTERPRETED else count


def _on_device_of(x: Tensor) -> AbstractContextManager[Any]:
    """Triton launches on the current device, whichever holds the tensors."""
    if x.is_cuda and x.get_device() != torch.cuda.current_device():
        return torch.cuda.device(x.device)
    return _AS_IT_IS


@cache
def _resources(device: torch.device) -> tuple[int, int, int]:
    """The multiprocessor count, and the bytes that each may hold and should have in flight."""
    if device.type != "cuda":
        return 2, 2**16, 2**16
    card: Any = torch.cuda.get_device_properties(device)  # PyTorch's stubs lack the opt-in size.
    bytes_per_s = 2 * card.memory_clock_rate * 1e3 * card.memory_bus_width / 8
    in_flight = round(bytes_per_s * tiling.IN_FLIGHT_S / card.multi_processor_count)
    return card.multi_processor_count, card.shared_memory_per_block_optin, in_flight
