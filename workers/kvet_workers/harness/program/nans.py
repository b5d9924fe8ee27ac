"""Finds the first launch that turns finite inputs into NaN.

Fresh memory is filled, or its leftovers would pass for inputs that are not finite.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from kvet_workers.harness.candidate import kernel_source
from kvet_workers.harness.faults import Fault
from kvet_workers.harness.hooks.launches import Launch, tensors_among
from kvet_workers.harness.hooks.users_view import instances_viewed, module_viewed
from kvet_workers.harness.inputs.tensors import storage_of

# Signalling NaNs: a copy keeps their bits, and arithmetic does not.
_POISON = {
    torch.float16: (torch.int16, 0x7D00),
    torch.bfloat16: (torch.int16, 0x7FA0),
    torch.float32: (torch.int32, 0x7FA0_0000),
    torch.float64: (torch.int64, 0x7FF4 << 48),
}


@contextmanager
def fresh_memory(poisons: bool) -> Iterator[None]:
    """A dispatch mode would miss other threads, and the inside of a custom op."""

    def filling(_owner: Any, allocate: Any) -> Any:
        @functools.wraps(allocate)
        def filled(*args: Any, **kwargs: Any) -> Any:
            result = allocate(*args, **kwargs)
            if result.dtype in _POISON and result.layout == torch.strided:
                bits, poison = _POISON[result.dtype]
                storage_of(result).view(bits).fill_(poison if poisons else 0)
            return result

        return filled

    with (
        module_viewed(torch, empty=filling, empty_like=filling, empty_strided=filling),
        instances_viewed(Tensor, new_empty=filling, new_empty_strided=filling),
    ):
        yield


def launch_watched(launch: Launch, run: Callable[[Launch], Any]) -> Any:
    given = tensors_among(launch.arguments).items()
    floats = {name: tensor.detach() for name, tensor in given if tensor.dtype in _POISON}
    if not all(bool((t.isfinite() | _is_fresh(t)).all()) for t in floats.values()):
        return run(launch)
    before = {name: tensor.detach().clone() for name, tensor in given}
    result = run(launch)
    if not (name := _first_spoilt(floats)):
        return result
    store = kernel_source.store_to(launch.kernel.fn, [name], launch.constants)
    message = f"`{launch.name}` writes NaN to `{name}`, though its inputs are finite"
    fault = Fault("wrong_output", message, argument=name, launch=launch.site)
    fault.location = store or launch.definition
    for own, tensor in given:
        if 0 not in tensor.stride():
            old = before[own]
            tensor.data.copy_(old.masked_fill(_is_fresh(old), 0) if own in floats else old)
    run(launch)
    if not _first_spoilt(floats):
        fresh = " or ".join(f"`{n}`" for n in floats if bool(_is_fresh(before[n]).any()))
        fault.kind = "uninitialized"
        fault.message = (
            f"what `{launch.name}` writes to `{name}` depends on fresh memory in {fresh}"
        )
        fault.hint = "Part of that buffer is read before anything is written to it."
    raise fault


def _is_fresh(tensor: Tensor) -> Tensor:
    bits, poison = _POISON[tensor.dtype]
    return tensor.view(bits) == poison


def _first_spoilt(floats: dict[str, Tensor]) -> str | None:
    return next((n for n, t in floats.items() if bool((t.isnan() & ~_is_fresh(t)).any())), None)
