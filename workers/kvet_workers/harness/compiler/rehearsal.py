"""Calls the candidate on a job's cases with no launch made, to compile what its checks will need.

Its host code then sees zeros for every result and may keep them, so the process does nothing else.
"""

from contextlib import suppress
from functools import partial

import torch
from triton.runtime.jit import JITFunction

from kvet_workers.commands import Rehearse
from kvet_workers.harness import checking
from kvet_workers.harness.bounds import guard_gpu
from kvet_workers.harness.bounds.model import extents_of
from kvet_workers.harness.candidate.subject import Subject
from kvet_workers.harness.compiler import forks
from kvet_workers.harness.compiler.binaries import NotYet, TooSlow
from kvet_workers.harness.hooks.launches import Launch, intercepting
from kvet_workers.harness.hooks.observer import Observer
from kvet_workers.harness.trial import Trial

_run = JITFunction.run  # as it is before anything intercepts it


def rehearse(subject: Subject, command: Rehearse) -> None:
    for check in command.checks:
        trial = Trial(subject, check)
        # Whatever goes wrong is for the check itself to report.
        with (
            suppress(Exception),
            checking.compiled(trial),
            checking.briefly_tuned(trial, every=check.mode in ("bench", "profile")),
            intercepting(partial(_begin, trial)),
        ):
            trial.run(observer=Observer(poison=False))
    forks.wait_for_all()


def _begin(trial: Trial, launch: Launch) -> None:
    with trial.record.compiler.not_waiting():
        if trial.mode == "bounds":
            table = torch.empty(1, dtype=torch.int64, device=trial.device)
            with suppress(NotYet, guard_gpu.Unguardable):
                guard_gpu.compile_twin(
                    launch, extents_of(launch.arguments, launch.constants), table
                )
        with suppress(NotYet, TooSlow):
            _run(launch.kernel, *launch.args, grid=None, warmup=True, **launch.kwargs)
