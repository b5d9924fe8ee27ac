"""Device time by CUDA-graph replay, over rotating tensors that together far exceed the L2 cache."""

import multiprocessing
import os
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch

SHAPES = [
    (16384, 256), (262144, 128), (16384, 1024), (2048, 4096),
    (16384, 4096), (8192, 5120), (8192, 8192), (4096, 16384),
]  # fmt: skip
ROTATED_BYTES = 2**29


def tensor_sets(rows: int, width: int) -> list[tuple[torch.Tensor, ...]]:
    """x, weight and dy, in bfloat16."""
    count = min(max(ROTATED_BYTES // (2 * rows * width), 2), 64)
    shapes = ((rows, width), (width,), (rows, width))
    return [
        tuple(torch.randn(shape, dtype=torch.bfloat16, device="cuda") for shape in shapes)
        for _ in range(count)
    ]


class Replay:
    """One graph that calls `work` on each of `sets`. Its results are kept apart in memory."""

    def __init__(self, work: Callable[..., Any], sets: Sequence[Sequence[Any]]) -> None:
        self._graph, self._calls = torch.cuda.CUDAGraph(), len(sets)
        with torch.cuda.graph(self._graph, stream=torch.cuda.current_stream()):
            self.results = [work(*tensors) for tensors in sets]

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


def compile_ahead(work: Callable[[Any], None], items: Sequence[Any]) -> None:
    """Fills the compile caches on every core. Call it before this process starts CUDA."""
    with ProcessPoolExecutor(os.cpu_count(), multiprocessing.get_context("fork")) as pool:
        list(pool.map(work, items))
