"""Answers, on a CPU, the questions that real launchers ask about their GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from kvet_workers.harness.hooks.patching import patched

# Few, so that the small cases of a CPU suite reach every path of a persistent kernel.
MULTIPROCESSORS = 8
_SHARED_BYTES = 163 * 1024

_CARD = SimpleNamespace(
    name="Triton interpreter",
    major=8,
    minor=0,
    multi_processor_count=MULTIPROCESSORS,
    warp_size=32,
    total_memory=2**34,
    L2_cache_size=2**25,
    max_threads_per_multi_processor=2048,
    regs_per_multiprocessor=65536,
    shared_memory_per_block=48 * 1024,
    shared_memory_per_block_optin=_SHARED_BYTES,
    shared_memory_per_multiprocessor=_SHARED_BYTES,
)
_PROPERTIES = {
    "multiprocessor_count": MULTIPROCESSORS,
    "max_num_regs": 65536,
    "max_shared_mem": _SHARED_BYTES,
    "warpSize": 32,
}
_DRIVER = SimpleNamespace(
    utils=SimpleNamespace(get_device_properties=lambda _: _PROPERTIES),
    get_current_device=lambda: 0,
    get_current_target=lambda: GPUTarget("cuda", 80, 32),
    get_active_torch_device=lambda: torch.device("cpu"),
)


@contextmanager
def stand_in_card() -> Iterator[None]:
    with (
        patched(driver, _active=_DRIVER),
        patched(
            torch.cuda,
            get_device_properties=lambda device=None: _CARD,
            current_device=lambda: 0,
            synchronize=lambda device=None: None,
            # A negative index makes `with torch.cuda.device(x.device)` do nothing.
            _get_device_index=lambda *args, **kwargs: -1,
        ),
    ):
        yield
