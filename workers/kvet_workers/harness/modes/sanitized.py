"""A forward and a backward for compute-sanitizer to watch. The supervisor reads its report."""

from kvet_workers.harness.hooks.observer import Observer
from kvet_workers.harness.trial import Trial


def run(trial: Trial) -> None:
    # A sanitizer can slow a kernel down a hundredfold.
    trial.hang_limit_s = trial.assignment.long_limit_s
    # Filling fresh buffers would hide from initcheck just what it looks for.
    observer = Observer(poison=None)
    observer.before_launch = trial.announce
    results = trial.run(observer=observer).results
    with trial.blaming():
        # initcheck sees an element that nothing wrote only when a kernel reads it.
        for tensor in results.values():
            tensor.eq(0)
