"""Keeps a changed kernel inside its tensors and its time, since it may do anything."""

import ctypes
import math
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from torch import Tensor

from kvet_schemas.layouts import span
from kvet_workers.harness.faults import Skip
from kvet_workers.harness.hooks import operations
from kvet_workers.harness.hooks.operations import ACCESSES, Handle, Operation
from kvet_workers.harness.interpreter.memory import extremes
from kvet_workers.harness.lines.leads import Line, running_line

# A loop that never ends must compare integers, if it does nothing else.
_STEPS = "|".join([*ACCESSES, "icmp.*"])


class Abandoned(Skip):
    """The run can no longer come out right."""


class OutOfTime(Skip):
    pass


class Clock:
    """Counts this thread's own time, so that a busy machine finds the same line."""

    def __init__(self, budget_s: float) -> None:
        self.budget_s, self._started = budget_s, time.thread_time()

    @property
    def spent_s(self) -> float:
        return time.thread_time() - self._started

    def check(self) -> None:
        if self.spent_s > self.budget_s:
            raise OutOfTime


class Fence:
    """Masks off the lanes that stray. If `tolerated` is given, a stray at any other line ends
    the run."""

    def __init__(
        self, clock: Clock, tolerated: set[Line] | None = None, most_steps: float = math.inf
    ) -> None:
        self.strays: dict[Line, str] = {}  # the kind of access at each
        self.steps = 0
        self._clock, self._tolerated, self._most_steps = clock, tolerated, most_steps
        self._spans: list[tuple[int, int]] = []

    def standing(self) -> AbstractContextManager[None]:
        return operations.watching(self._step, only=_STEPS)

    def enclose(self, arguments: Iterable[Any]) -> None:
        self._spans = [
            (t.data_ptr(), t.data_ptr() + span(t.shape, t.stride()) * t.element_size())
            for t in _tensors(arguments)
            if t.numel() and t.is_cpu
        ]

    def contents(self) -> list[bytes]:
        return [ctypes.string_at(start, end - start) for start, end in self._spans]

    def restore(self, contents: dict[int, bytes]) -> None:
        for index, data in contents.items():
            start, end = self._spans[index]
            ctypes.memmove(start, data, min(len(data), end - start))

    def _step(self, operation: Operation) -> list[Handle]:
        self.steps += 1
        if self.steps > self._most_steps:
            raise Abandoned
        self._clock.check()
        if operation.name not in ACCESSES:
            return operation.proceed()
        pointers, lanes = operation.args[0], operation.lanes
        width = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
        if not (used := pointers.data[lanes]).size:
            return operation.proceed()
        low, high = extremes(used)
        if any(start <= low and high + width <= end for start, end in self._spans):
            return operation.proceed()
        inside = np.zeros_like(lanes)
        for start, end in self._spans:
            inside |= (pointers.data >= start) & (pointers.data <= end - width)
        if inside[lanes].all():
            return operation.proceed()
        line = running_line()
        self.strays[line] = operation.name
        is_fatal = self._tolerated is not None and line not in self._tolerated
        if is_fatal or ACCESSES[operation.name] is None:
            raise Abandoned
        return operation.on_lanes(lanes & inside)


def _tensors(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, tuple | list):
            yield from _tensors(value)
        elif hasattr(value, "base"):  # a tensor descriptor, or a tensor under another dtype
            yield from _tensors([value.base])
