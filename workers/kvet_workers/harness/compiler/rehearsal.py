"""Calls the candidate on a check's case with no launch made, to compile what the check will need.

Its host code then sees zeros for every result and may keep them, so the process does nothing else.
"""

from contextlib import suppress
from functools import partial

import torch

from kvet_workers.commands import Rehearse
from kvet_workers.harness import checking
from kvet_workers.harness.bounds import guard_gpu
from kvet_workers.harness.bounds.model import extents_of
from kvet_workers.harness.candidate.subject import Subject
from kvet_workers.harness.compiler import forks
from kvet_workers.harness.compiler.binaries import NotYet
from kvet_workers.harness.hooks.launches import Launch, intercepting
from kvet_workers.harness.hooks.observer import Observer
from kvet_workers.harness.trial import Trial


def rehearse(subject: Subject, command: Rehearse) -> None:
    if command.check:
        _start_compiling(Trial(subject, command.check), command.every_configuration)
    else:
        forks.wait_for_all()


def _start_compiling(trial: Trial, every: bool) -> None:
    # Whatever goes wrong is for the check itself to report.
    with (
        suppress(Exception),
        checking.compiled(trial),
        checking.briefly_tuned(trial, every, timed=False),
        intercepting(partial(_begin, trial)),
    ):
        trial.run(observer=Observer(poison=False))


def _begin(trial: Trial, launch: Launch) -> None:
    if trial.mode != "bounds":
        trial.record.compiler.begin(launch)
        return
    table = torch.empty(1, dtype=torch.int64, device=trial.device)
    with trial.record.compiler.not_waiting(), suppress(NotYet, guard_gpu.Unguardable):
        guard_gpu.compile_twin(launch, extents_of(launch.arguments, launch.constants), table)
