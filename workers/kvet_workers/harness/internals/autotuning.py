"""Makes `triton.autotune` brief, and cold at the start of each check."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from triton.runtime.autotuner import Autotuner

from kvet_workers.harness.internals.patching import patched

_tuned: weakref.WeakSet[Any] = weakref.WeakSet()


@contextmanager
def brief(device: str) -> Iterator[None]:
    """Each configuration still runs on the real arguments, which is where autotuning does harm."""
    original = Autotuner._bench

    def bench(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        _tuned.add(tuner)
        with patched(tuner, do_bench=_time_on_gpu if device == "cuda" else _run_once):
            return original(tuner, *args, **kwargs)

    with patched(Autotuner, _bench=bench):
        yield


def forget() -> None:
    for tuner in _tuned:
        tuner.cache.clear()
    _tuned.clear()


def happened() -> bool:
    """Whether anything was tuned since `forget`."""
    return bool(_tuned)


def _run_once(call: Callable[[], None], **_: Any) -> list[float]:
    call()
    return [0.0]


def _time_on_gpu(call: Callable[[], None], **_: Any) -> list[float]:
    call()
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    # The card waits here while the host queues the calls, so the time is the kernel's alone.
    torch.cuda._sleep(1_000_000)
    start.record()
    for _repeat in range(3):
        call()
    end.record()
    end.synchronize()
    return [start.elapsed_time(end)]
