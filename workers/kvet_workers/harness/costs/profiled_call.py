"""The program that Nsight Compute runs. Its report is whole only once its program has ended, so
a job's process cannot be that program itself."""

import faulthandler
import os
import pickle
import sys
from pathlib import Path

import torch

from kvet_workers.harness import checking
from kvet_workers.harness.candidate.loading import text_of
from kvet_workers.harness.candidate.subject import Subject
from kvet_workers.harness.costs.phases import phases_of
from kvet_workers.harness.hooks.extensions import Builder
from kvet_workers.harness.trial import Trial


def command(trial: Trial, phase: str, folder: Path) -> list[str]:
    """Starts the program for one phase. It leaves a file in `folder`."""
    order = folder / "order.pickle"
    order.write_bytes(pickle.dumps((trial.assignment, trial.subject.root, trial.check, phase)))
    return [sys.executable, "-m", __name__, str(order)]


def main(order: Path) -> None:
    faulthandler.enable()
    assignment, root, check, phase = pickle.loads(order.read_bytes())
    os.chdir(root)
    subject = Subject(assignment, root)
    trial = Trial(subject, check)
    builder = Builder(assignment.device, lambda _: None, lambda: None)
    builder.files = {str(p.relative_to(root)): text_of(p) for p in root.rglob("*") if p.is_file()}
    with checking.prepared(assignment.device), builder.building(), checking.compiled(trial):
        subject.load()
        call, _ = phases_of(trial, trial.function, trial.run())[phase]
        call()  # the last of the tuning, and of whatever else a first call does
        torch.cuda.synchronize()
        torch.cuda.profiler.start()
        call()
        torch.cuda.synchronize()
        torch.cuda.profiler.stop()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
