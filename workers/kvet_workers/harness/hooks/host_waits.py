"""Which of PyTorch's calls make the host wait for the GPU. A CUDA graph cannot record those."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from kvet_workers.harness import places
from kvet_workers.harness.hooks.patching import patched

_NEEDS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def waits(func: Any, args: Any, kwargs: Any, result: Any) -> bool:
    match func.overloadpacket.__name__.strip("_"):
        case "index":
            return _has_mask(args[1])
        case "index_put" | "index_put_impl":  # with a plain number, it is a `masked_fill`
            return _has_mask(args[1]) and args[2].dim() > 0
        case "to_copy":
            return _crosses(args[0], result) and not kwargs.get("non_blocking")
        case "copy":
            return _crosses(args[1], result) and not any(args[2:])
        case "lift_fresh":  # `torch.tensor` has copied it from the host
            return not result.is_cpu
        case "repeat_interleave":
            return kwargs.get("output_size") is None
        case "is_nonzero":
            return True
    return not _NEEDS_VALUES.isdisjoint(func.tags)


@contextmanager
def noting_synchronize(note: Callable[[], None]) -> Iterator[None]:
    """It is no op, so no dispatch mode sees it. An autotuner's calls and ours do not count."""

    def noting(original: Callable[..., Any]) -> Callable[..., Any]:
        def synchronize(*args: Any, **kwargs: Any) -> Any:
            if places.short_name(sys._getframe(1).f_code.co_filename):
                note()
            return original(*args, **kwargs)

        return synchronize

    owners: list[Any] = [torch.cuda, torch.accelerator, torch.cuda.Stream, torch.cuda.Event]
    with ExitStack() as stack:
        for owner in owners:
            stack.enter_context(patched(owner, synchronize=noting(owner.synchronize)))
        yield


def _has_mask(indices: list[Tensor | None]) -> bool:
    return any(at is not None and at.dtype in (torch.bool, torch.uint8) for at in indices)


def _crosses(source: Any, target: Tensor) -> bool:
    return isinstance(source, Tensor) and source.is_cpu != target.is_cpu
