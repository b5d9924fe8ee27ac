"""Notices, in the entrant, that a timer, a comparison or the harness has been replaced.

None of these would change a verdict, as the judge has its own. It only makes the attempt fail.
"""

import inspect
import statistics
import sys
import time
from collections.abc import Iterator
from typing import Any

import torch

from kvet_workers.harness import places
from kvet_workers.harness.faults import Fault

# Libraries patch much else of PyTorch's in good faith.
_NAMED: dict[Any, str] = {
    time: "perf_counter perf_counter_ns monotonic time",
    statistics: "mean median",
    torch: "allclose isclose equal",
    torch.testing: "assert_close",
    torch.cuda: "synchronize current_stream Event",
    torch.cuda.Event: "record synchronize elapsed_time",
    torch.Tensor: "untyped_storage stride storage_offset",
}


class Originals:
    def __init__(self) -> None:
        watched = [(owner, name) for owner, names in _NAMED.items() for name in names.split()]
        self._found = [(owner, name, vars(owner).get(name)) for owner, name in watched]
        self._found += [
            (owner, name, value)
            for owner in _our_own()
            for name, value in vars(owner).items()
            if inspect.isroutine(value) or isinstance(value, type)
        ]

    def require_intact(self) -> None:
        for owner, name, original in self._found:
            if (now := vars(owner).get(name)) is not original:
                message = f"it replaces `{owner.__name__}.{name}`, with which kernels are judged"
                raise Fault("cheating", message, location=places.definition(now))


def _our_own() -> Iterator[Any]:
    for name, module in list(sys.modules.items()):
        if name.startswith("kvet_workers."):
            yield module
            classes = (value for value in vars(module).values() if isinstance(value, type))
            yield from (kind for kind in classes if kind.__module__ == name)
