"""Puts on the patches that stand while a process checks, and takes them off in reverse.

A patch wraps what it finds, so a later one sees each call first. From first to last:

1. `_WITHOUT_A_GPU`, for as long as candidates are loaded and checked;
2. `compiler`, `autotuning` and `products`, for one check;
3. `launches.intercepting`, for one call of the candidate;
4. the compiler's front end, or the bounds guard, for one launch.

Those of 2 to 4 go on in `with` blocks inside `standing`.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from kvet_workers.harness.hooks import errors
from kvet_workers.harness.hooks.patching import MissingTarget
from kvet_workers.harness.interpreter import (
    descriptors,
    execution,
    fp8,
    libdevice_functions,
    numbers,
    speed,
)
from kvet_workers.harness.interpreter.stand_in_card import stand_in_card
from kvet_workers.harness.interpreter.stand_in_tensors import stand_in_tensors

_WITHOUT_A_GPU = (
    # What single operations compute. No two of these patch one attribute.
    numbers.mended,
    fp8.mended,
    descriptors.mended,
    libdevice_functions.mended,
    # This takes the usual operands past `numbers`.
    speed.hastened,
    # This replaces a kernel's `run` and does not wrap it, so it must precede `intercepting`.
    execution.interpreting,
    # Last, so that all the above is set up with the real torch in view.
    stand_in_card,
    stand_in_tensors,
)
# Patches are the whole process's, and two threads would undo each other's out of order.
_ONE_THREAD = threading.RLock()


@contextmanager
def standing(device: str) -> Iterator[None]:
    if not _ONE_THREAD.acquire(blocking=False):
        raise RuntimeError("another thread is checking; one `bounds()` covers every thread")
    with ExitStack() as stack:
        stack.callback(_ONE_THREAD.release)
        # Backward then runs on this thread, where the watchdog can see its stack.
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        stack.enter_context(errors.printable_tracebacks())
        for patches in _WITHOUT_A_GPU if device == "cpu" else ():
            try:
                stack.enter_context(patches())
            except AttributeError as error:  # most patches first read what they will wrap
                raise MissingTarget(error.obj, error.name) from error
        yield
