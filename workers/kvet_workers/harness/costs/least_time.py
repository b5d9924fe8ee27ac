"""A time that no kernel can beat.

It may leave inputs unread, as behind a mask, and hand back memory that it was given or has kept.
But what is new in each call's results must be written, and only so much of it fits in the cache.
"""

import math
import statistics
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from triton.testing import get_dram_gbps

from kvet_workers.harness.faults import Fault
from kvet_workers.harness.inputs.trees import distinct_tensors

MARGIN = 1.25  # for a clock that runs past the one that the card states
Call = tuple[list[Tensor], list[Tensor]]  # its inputs and its results, which stay allocated


def call_of(given: Any, results: Any) -> Call:
    return distinct_tensors(given), distinct_tensors(results)


def require_possible(
    device: str, times_us: Sequence[float], written: int, at_once: int = 1
) -> None:
    """Each call has `written` new bytes. Each time is the mean of `at_once` calls in a row."""
    if not (card := card_of(device)):
        return
    cache_bytes, gb_per_s = card
    least_us = (written - cache_bytes / at_once) / (MARGIN * gb_per_s * 1e3)
    if (took_us := statistics.median(times_us)) < least_us:
        raise Fault(
            "cheating",
            f"its time of {took_us:.3g} us is impossible: at the card's peak of {gb_per_s:,.0f} "
            f"GB/s, to write its {written:,} bytes of results takes at least {least_us:.3g} us",
            hint="Some of its work is left out of the timed calls, or hidden from the timer.",
        )


def card_of(device: str) -> tuple[int, float] | None:
    """The bytes of its L2 cache, and its memory's peak in GB/s, if it tells."""
    if device != "cuda" or not (peak := get_dram_gbps()):
        return None
    return torch.cuda.get_device_properties().L2_cache_size, peak


def new_bytes(calls: Sequence[Call]) -> int:
    """Of the last call's results, those in memory that is no input's and no other call's."""
    *earlier, (given, results) = calls
    others = [given, *(tensors for call in earlier for tensors in call)]
    taken = {_address(tensor) for tensors in others for tensor in tensors}
    sizes = {_address(t): _distinct_bytes(t) for t in results}
    return sum(size for address, size in sizes.items() if address not in taken)


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _distinct_bytes(tensor: Tensor) -> int:
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    elements = math.prod(size if stride else min(size, 1) for size, stride in axes)
    return min(elements * tensor.element_size(), tensor.untyped_storage().nbytes())
