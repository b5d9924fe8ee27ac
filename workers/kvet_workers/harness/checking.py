"""Runs one check, and says how it ended."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Literal

import torch
from triton import knobs

from kvet_workers.harness.candidate import packages
from kvet_workers.harness.faults import Fault, Skip
from kvet_workers.harness.hooks import compiling, manager
from kvet_workers.harness.trial import Trial


def device_here() -> Literal["cuda", "cpu"]:
    return "cuda" if torch.cuda.is_available() and not knobs.runtime.interpret else "cpu"


@contextmanager
def prepared(device: str) -> Iterator[None]:
    """The state in which candidates are loaded and checked."""
    with manager.standing(device), packages.forgiving():
        yield


def check(trial: Trial, module: str) -> Skip | None:
    """Fills `trial.record`. Returns why, if the check was skipped."""
    mode = importlib.import_module(f"kvet_workers.harness.modes.{module}")
    try:
        with compiling.without_graph_caches(), ExitStack() as stack:
            if not (getattr(mode, "FULL_AUTOTUNING", False) and trial.device == "cuda"):
                most = not trial.case.every_configuration and trial.assignment.most_configurations
                stack.enter_context(trial.record.tuning.brief(trial.device, most=most or None))
            if trial.device == "cpu":
                stack.enter_context(trial.record.products.interpreted(not trial.assignment.tf32))
            mode.run(trial)
        trial.record.completed = True
    except Fault as fault:
        trial.record.faults.append(fault)
    except Skip as skip:
        return skip.with_traceback(None)
    except torch.OutOfMemoryError:
        return Skip("the case is too big for this device's free memory")
    finally:
        trial.record.notes += packages.notes()
        for found in trial.record.faults:
            found.location = found.location or trial.subject.candidate.place
    return None
