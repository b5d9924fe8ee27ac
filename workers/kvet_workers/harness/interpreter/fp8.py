"""Converts to and from fp8 as a GPU does. The interpreter drops the carry when it rounds up."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

from kvet_workers.harness.hooks.patching import patched

_SIGN, _NAN = 0x80, 0x7F
# The number that each byte stands for. Those of one sign ascend.
_VALUES = {
    name: torch.arange(256, dtype=torch.uint8, device="cpu").view(dtype).float().numpy()
    for name, dtype in (("fp8e4nv", torch.float8_e4m3fn), ("fp8e5", torch.float8_e5m2))
}


@contextmanager
def mended() -> Iterator[None]:
    original = interpreter._convert_float  # behind casts, stores and `tl.dot`

    def convert(data: Any, source: Any, target: Any, rounding: Any) -> Any:
        if source.name in _VALUES:
            floats = _VALUES[source.name][data.view(np.uint8)]
        elif target.name in _VALUES and source in (tl.float16, tl.float32, tl.float64):
            floats = data.view(f"float{source.primitive_bitwidth}")
        else:
            return original(data, source, target, rounding)
        if target.name in _VALUES:
            return _encoded(floats, _VALUES[target.name], "RTZ" in str(rounding))
        if target in (tl.float16, tl.float32, tl.float64):
            return floats.astype(f"float{target.primitive_bitwidth}")
        return original(floats, tl.float32, target, rounding)

    with patched(interpreter, _convert_float=convert):
        yield


def _encoded(floats: Any, values: Any, towards_zero: bool) -> Any:
    """To the nearest with ties to even, and no further than the largest finite number."""
    steps, sizes = values[:_SIGN][np.isfinite(values[:_SIGN])], np.abs(floats)
    if towards_zero:
        codes = np.searchsorted(steps, sizes, "right") - 1
    else:
        halfway = (steps[:-1] + steps[1:]) / 2
        down, up = np.searchsorted(halfway, sizes), np.searchsorted(halfway, sizes, "right")
        codes = np.where(down % 2 == 0, down, up)  # they differ only in a tie
    return np.where(np.isnan(floats), _NAN, codes + _SIGN * np.signbit(floats)).astype(np.uint8)
