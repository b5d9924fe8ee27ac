"""Runs one check, and says how it ended."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Literal

import torch
from triton import knobs

from kvet_workers.harness.candidate import packages
from kvet_workers.harness.compiler.binaries import Announce, TooSlow
from kvet_workers.harness.compiler.configurations import Rule
from kvet_workers.harness.faults import Fault, Skip
from kvet_workers.harness.hooks import compiling, manager
from kvet_workers.harness.hooks.launches import interpreter_in_charge
from kvet_workers.harness.languages import imports
from kvet_workers.harness.languages.adapter import usage
from kvet_workers.harness.trial import Trial


def device_here() -> Literal["cuda", "cpu"]:
    return "cuda" if torch.cuda.is_available() and not knobs.runtime.interpret else "cpu"


@contextmanager
def prepared(device: str) -> Iterator[None]:
    """The state in which candidates are loaded and checked."""
    with (
        manager.standing(device),
        packages.forgiving(),
        imports.adapting(device),
        compiling.whole_libraries(),
    ):
        yield


def compiled(trial: Trial, announce: Announce | None = None) -> AbstractContextManager[None]:
    return trial.record.compiler.within(trial.check.compile_limit_s, announce or (lambda _: None))


def briefly_tuned(
    trial: Trial, every: bool = False, timed: bool = True
) -> AbstractContextManager[None]:
    every |= trial.case.every_configuration or trial.assignment.every_configuration
    rule = Rule(
        most=None if every else trial.check.most_configurations,
        ignores_options=trial.mode == "bounds",  # they change no address
        compiler=None if interpreter_in_charge() else trial.record.compiler,
        takes_costly=every,
    )
    # Timing takes four more launches, and each may take seconds under the guard or a tool.
    timed &= trial.mode == "eager" and rule.most != 1
    return trial.record.tuning.brief(trial.device, rule=rule, timed=timed)


def check(trial: Trial, module: str, announce: Announce | None = None) -> Skip | None:
    """Fills `trial.record`. Returns why, if the check was skipped."""
    mode = importlib.import_module(f"kvet_workers.harness.modes.{module}")
    try:
        with compiling.without_graph_caches(), compiled(trial, announce), ExitStack() as stack:
            if not (getattr(mode, "FULL_AUTOTUNING", False) and trial.device == "cuda"):
                stack.enter_context(briefly_tuned(trial))
            if trial.device == "cpu":
                stack.enter_context(trial.record.products.interpreted(trial.cuts_tf32))
            mode.run(trial)
        if reason := usage().unrunnable:  # the candidate has caught it, and used a fallback
            raise Skip(reason)
        trial.record.completed = True
    except Fault as fault:
        trial.record.faults.append(fault)
    except Skip as skip:
        trial.record.compiler.too_slow += [skip] if isinstance(skip, TooSlow) else []
        return skip.with_traceback(None)
    except torch.OutOfMemoryError:
        return Skip("the case is too big for this device's free memory")
    finally:
        trial.record.notes += [*packages.notes(), *usage().notes]
        slow = {error.binary: error for error in trial.record.compiler.too_slow}
        trial.record.faults[:0] = [error.warning() for error in slow.values()]
        for found in trial.record.faults:
            found.location = found.location or trial.subject.candidate.place
    return None
