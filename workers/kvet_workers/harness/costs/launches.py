"""Each Triton launch's share of a call's time on the card, and what it holds there."""

import ctypes
import dataclasses
import math
import statistics
from collections.abc import Callable
from typing import Any

import torch

from kvet_workers.harness.hooks.launches import Launch, intercepting

CALLS = 7
_CYCLES_IN_A_US = 2000


def costs_of(call: Callable[[], Any], host_us: float) -> list[dict[str, Any]]:
    """The fields of a `LaunchCost` for each binary that `call` launches from one line,
    the costliest first."""
    found: dict[object, dict[str, Any]] = {}
    shares = [_shares(call, host_us, found) for _ in range(CALLS)]
    for key, cost in found.items():
        cost["share"] = statistics.median(each.get(key, 0.0) for each in shares)
    return sorted(found.values(), key=lambda cost: -cost["share"])


def _shares(
    call: Callable[[], Any], host_us: float, found: dict[object, dict[str, Any]]
) -> dict[object, float]:
    spans = []

    def timed(launch: Launch) -> Any:
        before, compiled, after = _now(), launch.proceed(), _now()
        spans.append((launch, compiled, before, after))
        return compiled

    with intercepting(timed):
        # The card waits here while the host queues the call, so no span holds the host's time.
        torch.cuda._sleep(round((10 * host_us + 2000) * _CYCLES_IN_A_US))
        first, start, _, end = _now(), _now(), call(), _now()
    end.synchronize()
    event_ms = first.elapsed_time(start)  # what each event adds
    total_ms = max(start.elapsed_time(end) - (2 * len(spans) + 1) * event_ms, 1e-6)
    shares: dict[object, float] = {}
    for launch, compiled, before, after in spans:
        key = launch.caller, compiled.hash
        found[key] = found.get(key) or _resources(launch, compiled)
        share = max(before.elapsed_time(after) - event_ms, 0) / total_ms
        shares[key] = min(shares.get(key, 0.0) + share, 1)
    return shares


def _now() -> Any:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def _resources(launch: Launch, compiled: Any) -> dict[str, Any]:
    card = torch.cuda.get_device_properties()
    threads, shared_bytes = 32 * compiled.metadata.num_warps, compiled.metadata.shared
    resident = ctypes.c_int()
    failed = ctypes.CDLL("libcuda.so.1").cuOccupancyMaxActiveBlocksPerMultiprocessor(
        ctypes.byref(resident),
        ctypes.c_void_p(compiled.function),
        threads,
        ctypes.c_size_t(shared_bytes),
    )
    occupancy = resident.value * threads / card.max_threads_per_multi_processor
    return {
        "name": launch.name,
        "location": launch.site and dataclasses.asdict(launch.site),
        "programs": int(math.prod(launch.sizes)),
        "multiprocessors": card.multi_processor_count,
        "registers": compiled.n_regs,
        "spills": compiled.n_spills,
        "shared_bytes": shared_bytes,
        "occupancy": None if failed else occupancy,
    }
