"""Runs one check, and says how it ended."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Literal

import torch
from triton import knobs

from kvet_workers.harness.faults import Fault, Skip
from kvet_workers.harness.interpreter import execution
from kvet_workers.harness.interpreter.stand_in_card import stand_in_card
from kvet_workers.harness.trial import Trial

_in_use = threading.RLock()


def device_here() -> Literal["cuda", "cpu"]:
    return "cuda" if torch.cuda.is_available() and not knobs.runtime.interpret else "cpu"


@contextmanager
def prepared(device: str) -> Iterator[None]:
    """The state in which candidates are loaded and checked."""
    # Patches are the whole process's, and two threads would undo each other's out of order.
    if not _in_use.acquire(blocking=False):
        raise RuntimeError("another thread is checking; one `bounds()` covers every thread")
    with ExitStack() as stack:
        stack.callback(_in_use.release)
        # Backward then runs on this thread, where the watchdog can see its stack.
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        if device == "cpu":
            stack.enter_context(execution.mended())
            stack.enter_context(stand_in_card())
        yield


def check(trial: Trial, module: str) -> Skip | None:
    """Fills `trial.record`. Returns why, if the check was skipped."""
    mode = importlib.import_module(f"kvet_workers.harness.modes.{module}")
    try:
        with ExitStack() as stack:
            if not (getattr(mode, "FULL_AUTOTUNING", False) and trial.device == "cuda"):
                stack.enter_context(trial.record.tuning.brief(trial.device))
            mode.run(trial)
        trial.record.completed = True
    except Fault as fault:
        trial.record.faults.append(fault)
    except Skip as skip:
        return skip.with_traceback(None)
    except torch.OutOfMemoryError:
        return Skip("the case is too big for this device's free memory")
    finally:
        for found in trial.record.faults:
            found.location = found.location or trial.subject.candidate.place
    return None
