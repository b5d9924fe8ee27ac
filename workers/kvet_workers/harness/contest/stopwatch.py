"""Times one call, from a cold cache until every stream of the card is idle."""

import ctypes
import time
from collections.abc import Callable
from typing import Any

import torch

_PERSISTING_L2_BYTES = 6  # among the limits of a CUDA context


class Stopwatch:
    def __init__(self, device: str) -> None:
        self._on_gpu = device == "cuda"

    def settle(self) -> None:
        if self._on_gpu:
            torch.cuda.synchronize()
            driver = ctypes.CDLL("libcuda.so.1")  # a card that cannot pin lines says so, in vain
            driver.cuCtxSetLimit(_PERSISTING_L2_BYTES, ctypes.c_size_t(0))
            driver.cuCtxResetPersistingL2Cache()
            # Read last: dirty lines would be flushed in the time of the call that follows.
            torch.zeros(torch.cuda.get_device_properties().L2_cache_size, device="cuda").sum()
            torch.cuda.synchronize()

    def timed(self, work: Callable[[], Any]) -> tuple[Any, float]:
        """Its result, and its microseconds."""
        if not self._on_gpu:
            started = time.perf_counter()
            return work(), (time.perf_counter() - started) * 1e6
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        stream = torch.cuda.current_stream()
        start.record(stream)
        result = work()
        torch.cuda.synchronize()
        end.record(stream)
        end.synchronize()
        return result, start.elapsed_time(end) * 1e3
