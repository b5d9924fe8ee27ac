"""Tensors of each kind of values and layout. A seed gives the same values on a kind of device."""

from __future__ import annotations

import math
import random
import zlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

import torch
from torch import Tensor

from kvet_schemas.layouts import arrange, dense_strides, span
from kvet_workers.harness.faults import Impossible, Skip

if TYPE_CHECKING:
    from kvet_schemas.captures import Stored
    from kvet_workers.commands import Case

_MOST_SAMPLED = 2**20

Tensors = dict[str, Tensor]
Name = TypeVar("Name")

ALLOCATIONS = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}

ALL_ZEROS = "all zeros"  # a kind of values that no stored case has: `eager` derives it from `zeros`
# The mean and deviation of each kind of values that is not standard normal.
_SPREADS = {
    "shifted": (3.0, 1.0),
    "large": (0.0, 300.0),  # their squares overflow float16
    "tiny": (0.0, 1e-3),  # their squares are as small as an eps
    "negative": (-300.0, 30.0),  # their exponentials underflow float32, and sums overflow float16
    "distant": (1000.0, 1.0),  # mean(x^2) - mean(x)^2 loses most of its digits
    "masked": (-30_000.0, 3000.0),  # they lie under a padding of -1e4
}
# One ordinary element that a loop leaves out of so long a sum would be lost in its rounding.
# Each is the greater in turn: a running maximum must change, and kernels may treat a maximum apart.
_LONG_ROW, _ENDS_OF_A_LONG_ROW = 2**15, (8.0, 9.0)


def generator_for(device: torch.device | str, seed: int, name: str) -> torch.Generator:
    return torch.Generator(device).manual_seed(zlib.crc32(f"{seed} {name}".encode()))


def floats(
    shape: Sequence[int],
    dtype: torch.dtype,
    kind: str,
    generator: torch.Generator,
    bounds: tuple[float, float] | None = None,
) -> Tensor:
    """Normal values of that `kind`, or uniform ones within `bounds`."""
    # PyTorch draws no float8.
    wide = torch.float16 if dtype.itemsize == 1 else dtype
    values = torch.empty(tuple(shape), dtype=wide, device=generator.device)
    if bounds:
        values.uniform_(*bounds, generator=generator)
    elif values.numel():
        values.normal_(*_SPREADS.get(kind, (0.0, 1.0)), generator=generator)
        rows = values.view(-1, values.shape[-1] if values.dim() > 1 else 1)
        if kind in ("zeros", ALL_ZEROS):
            rows[:: 3 if kind == "zeros" else 1] = 0
        elif kind == "identical" and values.dim() > 1:
            rows[1:] = rows[0].clone()
        elif kind == "normal" and values.dim() > 1 and values.shape[-1] > _LONG_ROW:
            rows[::2, 0], rows[::2, -1] = _ENDS_OF_A_LONG_ROW
            rows[1::2, -1], rows[1::2, 0] = _ENDS_OF_A_LONG_ROW
    if wide != dtype:
        values.clamp_(torch.finfo(dtype).min, torch.finfo(dtype).max)
    return values.to(dtype)


def integers(
    shape: Sequence[int],
    dtype: torch.dtype,
    kind: str,
    generator: torch.Generator,
    bounds: range,
    unique: bool,
) -> Tensor:
    """Uniform in `bounds`, unless `kind` puts them at its ends or makes them all alike."""
    values = torch.empty(tuple(shape), dtype=dtype, device=generator.device)
    flat, low, high = values.view(-1), bounds.start, bounds.stop
    if not (count := math.prod(shape)):
        return values
    if high - low < (count if unique else 1):
        many = f"fewer than {count} integers lie" if unique else "no integer lies"
        needs = low + (count if unique else 1)
        raise Impossible(f"the case is impossible: {many} from {low} to below {high}", needs)
    if unique and count > _MOST_SAMPLED:
        flat.copy_(_spread(count, bounds, kind, generator))
    elif unique:
        flat.copy_(torch.tensor(_distinct(count, bounds, kind, generator.initial_seed())))
    elif kind in ("lowest", "highest"):
        flat.fill_(low if kind == "lowest" else high - 1)
    else:
        flat.random_(low, high, generator=generator)
        if kind == "ends":
            flat[0::3], flat[1::3] = low, high - 1
        elif kind == "identical":
            flat.fill_(flat[0].item())
    return values


def captured(name: str, stored: Stored, like: Tensor) -> Tensor:
    if stored.shape != list(like.shape):
        raise Skip(f"{name} was captured with shape {stored.shape}, not {list(like.shape)}")
    dense = torch.frombuffer(bytearray(stored.data), dtype=getattr(torch, stored.dtype))
    return dense.view(like.shape).to(like.device, like.dtype)


def incoming(
    output: Tensor, index: int, case: Case, seed: int, stored: Stored | None, new_values: bool
) -> Tensor:
    """The gradient that arrives at output number `index`."""
    strides, offset = arrange(case.grad.layout or "contiguous", output.shape)
    if stored and stored.shape == list(output.shape):
        strides, offset = stored.strides or strides, stored.offset or offset
    if stored and output.numel() and not new_values:
        return laid_out(captured("the incoming gradient", stored, output), strides, offset)
    generator = generator_for(output.device, seed, f"grad {index}")
    values = floats(output.shape, output.dtype, case.grad.values, generator)
    return laid_out(values, strides, offset)


def laid_out(values: Tensor, strides: Sequence[int], offset: int) -> Tensor:
    if list(strides) == dense_strides(values.shape) and offset == 0:
        return values
    # NaN in the gaps spoils the result of a kernel that reads them.
    filler = torch.nan if values.is_floating_point() else 0
    memory = values.new_full((offset + span(values.shape, strides),), filler)
    tensor = memory.as_strided(values.shape, tuple(strides), offset)
    distinct = tuple(slice(None) if stride else slice(1) for stride in strides)
    tensor[distinct] = values[distinct]
    return tensor.detach()


def storage_of(tensor: Tensor) -> Tensor:
    """All the memory behind a tensor, with its gaps, as a flat view."""
    length = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.detach().as_strided((length,), (1,), 0)


def copy_of(tensor: Tensor) -> Tensor:
    """A copy with the same strides and offset, which `clone` does not keep."""
    return _like(tensor, storage_of(tensor).clone())


def copies_of(tensors: Tensors) -> Tensors:
    """Views of one memory stay views of one."""
    memories = {memory_of(tensor): tensor for tensor in tensors.values()}
    copies = {memory: storage_of(tensor).clone() for memory, tensor in memories.items()}
    return {name: _like(tensor, copies[memory_of(tensor)]) for name, tensor in tensors.items()}


def overwrite(targets: Mapping[Name, Tensor], sources: Mapping[Name, Tensor]) -> None:
    """Puts new values at old addresses."""
    for name, tensor in targets.items():
        storage_of(tensor).copy_(storage_of(sources[name]))


def memory_of(tensor: Tensor) -> tuple[int, torch.dtype]:
    """What views of one tensor have in common, even if they hold no data."""
    return tensor.untyped_storage()._cdata, tensor.dtype


def same_bits(first: Tensor, second: Tensor) -> bool:
    return torch.equal(storage_of(first).view(torch.uint8), storage_of(second).view(torch.uint8))


def same_values(first: Tensor, second: Tensor) -> bool:
    """Bit for bit, whatever their layouts."""
    dense = (t.detach().clone(memory_format=torch.contiguous_format) for t in (first, second))
    return first.shape == second.shape and same_bits(*dense)


def _like(tensor: Tensor, memory: Tensor) -> Tensor:
    return memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).detach()


def _spread(count: int, bounds: range, kind: str, generator: torch.Generator) -> Tensor:
    """Distinct integers, too many for Python to sample: evenly spaced, in any order."""
    places = torch.randperm(count, generator=generator, device=generator.device)
    if kind in ("lowest", "highest"):
        return places + (bounds.start if kind == "lowest" else bounds.stop - count)
    steps, rest = divmod(len(bounds) - 1, count - 1)
    return bounds.start + places * steps + places.clamp(max=rest)


def _distinct(count: int, bounds: range, kind: str, seed: int) -> list[int]:
    if kind in ("lowest", "highest"):
        return list((bounds if kind == "lowest" else bounds[::-1])[:count])
    ends = list(dict.fromkeys([bounds[-1], bounds[0]]))[:count] if kind == "ends" else []
    return ends + random.Random(seed).sample(bounds[1:-1] if ends else bounds, count - len(ends))
