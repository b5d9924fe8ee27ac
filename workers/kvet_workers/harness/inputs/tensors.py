"""A case's tensors. The same seed gives the same values on the same kind of device."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from kvet_schemas.layouts import arrange, dense_strides, span
from kvet_workers.harness.faults import Skip

if TYPE_CHECKING:
    from kvet_schemas.captures import Stored
    from kvet_schemas.cases import Case
    from kvet_schemas.ops import OpSpec, TensorSpec

Tensors = dict[str, Tensor]

# The mean and deviation of each kind of values that is not standard normal.
_SPREADS = {
    "shifted": (3.0, 1.0),
    "large": (0.0, 300.0),  # their squares overflow float16
    "tiny": (0.0, 1e-3),  # their squares are as small as an eps
    "negative": (-300.0, 30.0),  # their exponentials all underflow float32
    "distant": (1000.0, 1.0),  # mean(x^2) - mean(x)^2 loses most of its digits
    "masked": (-30_000.0, 3000.0),  # they lie under a padding of -1e4
}


def make_inputs(
    op: OpSpec, case: Case, device: str, seed: int, captured: Mapping[str, Stored] | None = None
) -> Tensors:
    inputs = {}
    for name, tensor in case.inputs.items():
        if tensor is None:
            continue
        values = torch.empty(tensor.shape, dtype=getattr(torch, str(tensor.dtype)), device=device)
        if values.numel() and not values.is_meta:
            spec, generator = op.table[name], _generator(device, seed, name)
            if captured and name in captured:
                _fill_captured(values, name, captured[name])
            elif values.is_floating_point() and spec.low is None and spec.high is None:
                _fill_normal(values, tensor.values, generator)
            else:
                _fill_uniform(values, spec, case, generator)
        inputs[name] = _laid_out(values, tensor.strides or [], tensor.offset or 0)
    return inputs


def make_incoming(
    output: Tensor, index: int, case: Case, seed: int, captured: Stored | None, new_values: bool
) -> Tensor:
    """The gradient that arrives at output number `index`."""
    values = torch.empty(output.shape, dtype=output.dtype, device=output.device)
    strides, offset = arrange(case.grad.layout, values.shape)
    if captured and captured.shape == list(values.shape):
        strides, offset = captured.strides or strides, captured.offset or offset
    if captured and values.numel() and not new_values:
        _fill_captured(values, "the incoming gradient", captured)
    elif values.numel():
        _fill_normal(values, case.grad.values, _generator(output.device, seed, f"grad {index}"))
    return _laid_out(values, strides, offset)


def storage_of(tensor: Tensor) -> Tensor:
    """All the memory behind a tensor, with its gaps, as a flat view."""
    length = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.detach().as_strided((length,), (1,), 0)


def copy_of(tensor: Tensor) -> Tensor:
    """A copy with the same strides and offset, which `clone` does not keep."""
    memory = storage_of(tensor).clone()
    return memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).detach()


def same_bits(first: Tensor, second: Tensor) -> bool:
    return torch.equal(storage_of(first).view(torch.uint8), storage_of(second).view(torch.uint8))


def _generator(device: torch.device | str, seed: int, name: str) -> torch.Generator:
    return torch.Generator(device).manual_seed(zlib.crc32(f"{seed} {name}".encode()))


def _fill_captured(values: Tensor, name: str, stored: Stored) -> None:
    if stored.shape != list(values.shape):
        raise Skip(f"{name} was captured with shape {stored.shape}, not {list(values.shape)}")
    dense = torch.frombuffer(bytearray(stored.data), dtype=getattr(torch, stored.dtype))
    values.copy_(dense.view(values.shape))


def _fill_normal(values: Tensor, kind: str, generator: torch.Generator) -> None:
    values.normal_(*_SPREADS.get(kind, (0.0, 1.0)), generator=generator)
    rows = values.view(-1, values.shape[-1] if values.dim() > 1 else 1)
    if kind == "zeros":
        rows[::3] = 0
    elif kind == "identical" and values.dim() > 1:
        rows[1:] = rows[0].clone()


def _fill_uniform(values: Tensor, spec: TensorSpec, case: Case, generator: torch.Generator) -> None:
    low = spec.low or 0
    high = case.dims[spec.high] if isinstance(spec.high, str) else spec.high
    assert not isinstance(high, list)
    if values.dtype == torch.bool:
        values.random_(0, 2, generator=generator)
    elif values.is_floating_point():
        values.uniform_(low, low + 2 if high is None else high, generator=generator)
    elif int(high or 0) > int(low):
        values.random_(int(low), int(high or 0), generator=generator)
    else:
        raise Skip(f"the case is impossible: no integer lies from {low:g} to below {high}")
    if spec.special is not None:
        values.view(-1)[1::4] = spec.special


def _laid_out(values: Tensor, strides: Sequence[int], offset: int) -> Tensor:
    if list(strides) == dense_strides(values.shape) and offset == 0:
        return values
    # NaN in the gaps spoils the result of a kernel that reads them.
    filler = torch.nan if values.is_floating_point() else 0
    memory = values.new_full((offset + span(values.shape, strides),), filler)
    tensor = memory.as_strided(values.shape, tuple(strides), offset)
    distinct = tuple(slice(None) if stride else slice(1) for stride in strides)
    tensor[distinct] = values[distinct]
    return tensor.detach()
