"""Answers, on a CPU, the questions that real launchers ask `torch.cuda` and Triton's driver."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils import _triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import CudaDriver
from triton.runtime import driver

from kvet_workers.harness.hooks.patching import added, patched
from kvet_workers.harness.hooks.users_view import class_viewed, fixed, module_viewed

# Few, so that the small cases of a CPU suite reach every path of a persistent kernel.
MULTIPROCESSORS = 8
# The first with float8, and the last on which libraries keep to plain loads and stores.
_CAPABILITY = (8, 9)
_SHARED_BYTES, _MEMORY_BYTES, _REGISTERS = 163 * 1024, 2**34, 65536
_DEVICE = torch.device("cpu")

_CARD = SimpleNamespace(
    name="Triton interpreter",
    gcnArchName="Triton interpreter",  # an NVIDIA card gives its name here too
    major=_CAPABILITY[0],
    minor=_CAPABILITY[1],
    multi_processor_count=MULTIPROCESSORS,
    warp_size=32,
    total_memory=_MEMORY_BYTES,
    L2_cache_size=2**25,
    clock_rate=1_500_000,
    memory_clock_rate=1_500_000,
    memory_bus_width=256,
    is_integrated=0,
    is_multi_gpu_board=0,
    max_threads_per_block=1024,
    max_threads_per_multi_processor=2048,
    regs_per_multiprocessor=_REGISTERS,
    shared_memory_per_block=48 * 1024,
    shared_memory_per_block_optin=_SHARED_BYTES,
    shared_memory_per_multiprocessor=_SHARED_BYTES,
)
_PROPERTIES = {
    "multiprocessor_count": MULTIPROCESSORS,
    "max_num_regs": _REGISTERS,
    "max_shared_mem": _SHARED_BYTES,
    "warpSize": _CARD.warp_size,
    "sm_clock_rate": _CARD.clock_rate,
    "mem_clock_rate": _CARD.memory_clock_rate,
    "mem_bus_width": _CARD.memory_bus_width,
}


def _answer(value: Any = None) -> Any:
    """A function that gives `value`, whichever device it is asked about."""
    return lambda *args, **kwargs: value


class _Selection(nullcontext):  # type: ignore[type-arg]
    """Of a device or a stream. There is one of each."""

    idx = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(self)


class _Event:
    """Work is done by the time that it is queued, so there is nothing to wait for."""

    wait = synchronize = _answer()
    query = _answer(True)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.record()

    def record(self, stream: Any = None) -> None:
        self._at_s = time.perf_counter()

    def elapsed_time(self, end: "_Event") -> float:
        return (end._at_s - self._at_s) * 1e3


class _Stream(_Selection):
    cuda_stream = stream_id = device_index = 0
    device = _DEVICE
    wait_stream = wait_event = synchronize = _answer()
    query = _answer(True)
    __cuda_stream__ = _answer((0, 0))  # how other libraries take a stream

    def record_event(self, event: _Event | None = None) -> _Event:
        return event or _Event()


_SHARED_BY_BOTH = {
    "is_available": _answer(True),
    "device_count": _answer(1),
    "current_stream": _answer(_Stream()),
    **dict.fromkeys(("synchronize", "set_stream", "empty_cache"), _answer()),
}
_CUDA = {
    **_SHARED_BY_BOTH,
    **dict.fromkeys(("init", "set_device", "reset_peak_memory_stats"), _answer()),
    **dict.fromkeys(("is_initialized", "is_bf16_supported", "is_tf32_supported"), _answer(True)),
    **dict.fromkeys(("device", "device_of", "stream"), _Selection),
    "current_device": _answer(0),
    "default_stream": _SHARED_BY_BOTH["current_stream"],
    "get_device_properties": _answer(_CARD),
    "get_device_capability": _answer(_CAPABILITY),
    "get_device_name": _answer(_CARD.name),
    "get_arch_list": _answer(["sm_{}{}".format(*_CAPABILITY)]),
    "mem_get_info": _answer((_MEMORY_BYTES, _MEMORY_BYTES)),
    "is_current_stream_capturing": _answer(False),
    "Stream": _Stream,
    "Event": _Event,
    # What is drawn "on the card" comes from the CPU's generator.
    "manual_seed": torch.default_generator.manual_seed,
    "manual_seed_all": torch.default_generator.manual_seed,
    "default_generators": (torch.default_generator,),
    "get_rng_state": lambda device=None: torch.get_rng_state(),
    "set_rng_state": lambda new_state, device=None: torch.set_rng_state(new_state),
}
_ACCELERATOR = {
    **_SHARED_BY_BOTH,
    "current_accelerator": _answer(_DEVICE),
    "current_device_index": _answer(0),
    "set_device_index": _answer(),
    "device_index": _Selection,
}
_NVTX = {**dict.fromkeys(("range_push", "range_pop", "mark"), _answer())}
_DRIVER = SimpleNamespace(
    utils=SimpleNamespace(get_device_properties=_answer(_PROPERTIES)),
    is_active=_answer(True),
    get_current_device=_answer(0),
    set_current_device=_answer(),
    get_current_stream=_answer(0),
    get_device_capability=_answer(_CAPABILITY),
    get_current_target=_answer(GPUTarget("cuda", 10 * _CAPABILITY[0] + _CAPABILITY[1], 32)),
    get_active_torch_device=_answer(_DEVICE),
    get_device_interface=_answer(torch.cuda),
)


@contextmanager
def stand_in_card() -> Iterator[None]:
    with (
        patched(driver, _active=_DRIVER),
        added(torch._C, _cuda_getCurrentRawStream=_DRIVER.get_current_stream),
        class_viewed(CudaDriver, is_active=fixed(_DRIVER.is_active)),
        module_viewed(torch.cuda, **{name: fixed(value) for name, value in _CUDA.items()}),
        module_viewed(torch.accelerator, **{n: fixed(value) for n, value in _ACCELERATOR.items()}),
        module_viewed(torch.cuda.nvtx, **{name: fixed(value) for name, value in _NVTX.items()}),
        module_viewed(_triton, has_triton=fixed(_answer(True))),
        module_viewed(torch.version, cuda=lambda _, real: real or "12.8"),
    ):
        yield
