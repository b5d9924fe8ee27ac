"""Device time by CUDA-graph replay, over rotating tensors that together far exceed the L2 cache."""

import multiprocessing
import os
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import torch

SHAPES = [
    (16384, 256), (262144, 128), (16384, 1024), (2048, 4096), (16384, 4096), (8192, 8192),
    (4096, 16384), (2048, 32768), (512, 32768), (1024, 65536), (512, 131072),
    # Multiples of 16 that are no power of two, and then odd widths.
    (8192, 5120), (4096, 14336), (3072, 20480),
    (65536, 1001), (16384, 4099), (2048, 32767),
]  # fmt: skip
ROTATED_BYTES = 2**29


def tensor_sets(rows: int, width: int, inputs: int = 1, most: int = 64) -> list[tuple[Any, ...]]:
    """In bfloat16: a list of `inputs` matrices, the weight, and a list of as many gradients."""
    count = min(max(ROTATED_BYTES // (2 * inputs * rows * width), 2), most)
    draw = partial(torch.randn, dtype=torch.bfloat16, device="cuda")

    def matrices() -> list[torch.Tensor]:
        return [draw(rows, width) for _ in range(inputs)]

    return [(matrices(), draw(width), matrices()) for _ in range(count)]


class Replay:
    """One graph that calls `work` on each of `sets`. Its results are kept apart in memory."""

    def __init__(self, work: Callable[..., Any], sets: Sequence[Sequence[Any]]) -> None:
        self._graph, self._calls = torch.cuda.CUDAGraph(), len(sets)
        # `torch.cuda.graph` would first give all cached memory back, which takes far longer.
        self._graph.capture_begin()
        self.results = [work(*tensors) for tensors in sets]
        self._graph.capture_end()

    def microseconds(self) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._graph.replay()  # keeps the card busy while the host queues the timed replay
        start.record()
        self._graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1e3 / self._calls


def medians(replays: dict[Any, Replay], rounds: int) -> dict[Any, float]:
    """The replays take turns, so that a drifting clock favours none."""
    times = [[replay.microseconds() for replay in replays.values()] for _ in range(rounds)]
    return dict(zip(replays, map(statistics.median, zip(*times, strict=True)), strict=True))


def compile_ahead(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Fills the compile caches on every core. Call it before this process starts CUDA."""
    with ProcessPoolExecutor(os.cpu_count(), multiprocessing.get_context("fork")) as pool:
        return list(pool.map(work, items))
