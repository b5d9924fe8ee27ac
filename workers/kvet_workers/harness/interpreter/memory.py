"""Loads and stores whole blocks in NumPy. Triton's go lane by lane, several times as slowly."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from triton.runtime import interpreter

from kvet_workers.harness.hooks.patching import patched

FEW_LANES = 128  # up to this, Triton's are quicker
_FIRST, _ADDRESSES = 1, 2**59  # NumPy takes no array at address 0


@contextmanager
def by_blocks() -> Iterator[None]:
    real = interpreter._interpreter
    with patched(real, load=_loading(real.load), store=_storing(real.store)):
        yield


def is_full(mask: Any) -> bool:
    """Much quicker than `all` on a small block."""
    mask = np.asarray(mask)
    return bool(np.count_nonzero(mask) == mask.size)


def extremes(addresses: Any) -> tuple[int, int]:
    """Of a flat array. `min` and `max` take longer to start than these take on most blocks."""
    return addresses.item(addresses.argmin()), addresses.item(addresses.argmax())


def _loading(by_lanes: Callable[..., Any]) -> Callable[..., Any]:
    def load(pointers: Any, mask: Any, other: Any, dtype: Any) -> Any:
        if not _is_plain_block(pointers, mask, other) or other.dtype != dtype:
            return by_lanes(pointers, mask, other, dtype)
        mask = np.asarray(mask)
        try:
            if is_full(mask):
                return _memory(dtype)[_indices(pointers)]
            loaded = np.array(other, order="C")
            loaded[mask] = _memory(dtype)[_indices(pointers[mask])]
        except IndexError:  # so wild an address must crash, as any other does
            return by_lanes(pointers, mask, other, dtype)
        return loaded

    return load


def _storing(by_lanes: Callable[..., Any]) -> Callable[..., Any]:
    def store(pointers: Any, values: Any, mask: Any) -> None:
        if not _is_plain_block(pointers, mask, values):
            by_lanes(pointers, values, mask)
            return
        mask = np.asarray(mask)
        try:
            # In a flat array, the last of the lanes that share an address wins.
            _memory(values.dtype)[_indices(pointers[mask])] = values[mask]
        except IndexError:
            by_lanes(pointers, values, mask)

    return store


def _is_plain_block(pointers: Any, mask: Any, values: Any) -> bool:
    if pointers.size <= FEW_LANES or not pointers.shape == mask.shape == values.shape:
        return False
    return bool(pointers.dtype == np.uint64 and np.asarray(mask).dtype == np.bool_)


def _indices(pointers: Any) -> Any:
    return np.subtract(pointers.view(np.int64), _FIRST, order="C")


@cache
def _memory(dtype: Any) -> Any:
    """The value at each address. No variable may hold it: to print it is to crash."""
    layout = {"shape": (_ADDRESSES,), "strides": (1,), "typestr": dtype.str}
    return np.asarray(SimpleNamespace(__array_interface__={**layout, "data": (_FIRST, False)}))
