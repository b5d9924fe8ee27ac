"""Turns a call's sizes, strides and dtypes into launches, once for each kind of call.

A plan's arguments hold all that Triton compiles for, even where the plan does not read them.
"""

import math
from functools import cache, lru_cache
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from kvet_kernels import kernels, split_kernels, tiling
from kvet_kernels.launch import Launch
from kvet_kernels.pieces import VECTOR
from kvet_kernels.tiling import Card, Tiling, ceil_div, power_of_two

PATIENCE = 64  # each try is a trip to the L2 cache
_MOST_PLANS = 4096
_SUMMED_AT_ONCE = 4096  # of dw's parts, by one program

# A matrix's dtype and its two strides. All are None if it is absent.
Form = tuple[Any, Any, Any]


class Backward(NamedTuple):
    first: Launch
    last: Launch | None
    programs: int  # that share a column, and so each have a part of its dw
    blocks: int  # of columns in a row


@lru_cache(_MOST_PLANS)
def forward(
    device: torch.device, m: int, n: int, eps: float, x: Form, residual: Form, weight: Form
) -> Launch:
    phases = _phases(n, x, residual)
    body = _body(n, phases)
    tile = tiling.forward(body, phases is not None, max(_sizes(x, residual)))
    scalars: tuple[Any, ...] = (*x[1:], *residual[1:], weight[2], n, eps, phases)
    if (blocks := ceil_div(body, tile.width)) > 1:
        scalars += (_loop_count(blocks, device), tile.cols, tile.pieces)
        return Launch(kernels.wide_forward_kernel, m, *scalars, **_options(tile))
    scalars += (m, tile.rows, tile.cols, tile.pieces)
    programs = _programs(m, tile.rows, phases)
    return Launch(kernels.forward_kernel, programs, *scalars, **_options(tile))


@lru_cache(_MOST_PLANS)
def backward(
    device: torch.device, m: int, n: int, inputs: tuple[Form, ...], weight: Form, needs_dw: bool
) -> Backward:
    """`inputs` are dy, the sum's gradient and x."""
    card, phases = card_of(device), _phases(n, *inputs)
    body, turns = _body(n, phases), phases or 1
    tile = tiling.backward(body, phases is not None, sum(_sizes(*inputs)), card)
    blocks = ceil_div(body, tile.width)
    places = card.multiprocessors * tile.programs_per_multiprocessor
    most = max(places // (blocks * turns), 1) * turns
    tiles = ceil_div(m, tile.rows * most)
    programs = _programs(m, tile.rows * tiles, phases)
    strides = [stride for form in inputs for stride in form[1:]]
    scalars = (*strides, weight[2], m, n, phases, programs)
    early = {"launch_pdl": True} if card.overlaps else {}
    sum_rows = power_of_two(most)
    sum_cols = max(_SUMMED_AT_ONCE // sum_rows, 16)
    summing = sum_rows, sum_cols, card.overlaps
    if blocks == 1:
        scalars += (_loop_count(tiles, device), tile.rows, tile.cols, tile.pieces, tile.stages)
        first = Launch(kernels.backward_kernel, programs, *scalars, card.overlaps, **_options(tile))
        if programs == 1 or not needs_dw:
            return Backward(first, None, programs, 1)
        last = Launch(
            kernels.column_sum_kernel, ceil_div(n, sum_cols), programs, n, *summing, **early
        )
        return Backward(first, last, programs, 1)

    span = ceil_div(body, blocks * 64) * 64  # so that no two blocks share a cache line
    scalars += (blocks, span)
    shape = tile.cols, tile.pieces, 32 * tile.warps
    steps = _loop_count(tiles + split_kernels.LAG.value, device)
    patience = 1 if _is_interpreted(device) else PATIENCE
    first = Launch(
        split_kernels.split_backward_kernel, programs * blocks, *scalars, steps, patience, *shape,
        tile.stages, card.overlaps, **_options(tile), **early,
    )  # fmt: skip
    last = Launch(
        split_kernels.finish_kernel, max(programs * blocks, ceil_div(n, sum_cols)), *scalars,
        *shape, *summing, num_warps=tile.warps, **early,
    )  # fmt: skip
    return Backward(first, last, programs, blocks)


def _phases(width: int, *forms: Form) -> int | None:
    """See `pieces`. A narrower row has too few lanes for its edges."""
    is_dense = all(dtype is None or strides == [width, 1] for dtype, *strides in forms)
    if width % 16 == 0 or width < 72 or not is_dense:
        return None
    return int(VECTOR.value // math.gcd(width, VECTOR.value))


def _body(width: int, phases: int | None) -> int:
    """The most columns that lie between a row's edges."""
    return width if phases is None else int(width - width % VECTOR.value)


def _programs(m: int, rows_of_each: int, phases: int | None) -> int:
    turns = phases or 1
    return min(ceil_div(m, rows_of_each * turns) * turns, m)


def _sizes(*forms: Form) -> list[int]:
    return [form[0].itemsize for form in forms if form[0] is not None]


def _options(tile: Tiling) -> dict[str, int]:
    return {"num_warps": tile.warps} | ({"maxnreg": tile.registers} if tile.registers else {})


def _loop_count(count: int, device: torch.device) -> Any:
    # With NumPy 2.4, Triton 3.6's interpreter cannot loop up to a plain argument.
    return tl.constexpr(count) if _is_interpreted(device) else count


def _is_interpreted(device: torch.device) -> bool:
    return device.type != "cuda" or not isinstance(kernels.forward_kernel, triton.JITFunction)


@cache
def card_of(device: torch.device) -> Card:
    if _is_interpreted(device):
        return Card(2, 2**16, 2**16, overlaps=False)
    card: Any = torch.cuda.get_device_properties(device)  # PyTorch's stubs lack the opt-in size.
    bytes_per_s = 2 * card.memory_clock_rate * 1e3 * card.memory_bus_width / 8
    in_flight = round(bytes_per_s * tiling.IN_FLIGHT_S / card.multi_processor_count)
    shared_bytes = card.shared_memory_per_block_optin
    return Card(card.multi_processor_count, shared_bytes, in_flight, overlaps=card.major >= 9)
