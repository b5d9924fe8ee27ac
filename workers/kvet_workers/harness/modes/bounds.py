"""Every Triton access stays inside its argument, and no result leans on a GPU's good will."""

from kvet_workers.harness.bounds.checker import Checker
from kvet_workers.harness.bounds.model import EVERY_SITE, Experiment, Site
from kvet_workers.harness.faults import Fault, Skip
from kvet_workers.harness.trial import Run, Trial

MOST_RERUNS = 8


def run(trial: Trial) -> None:
    checker, plain = _guarded(trial, None)
    for _ in range(MOST_RERUNS):
        if not checker.dropped:
            break
        for unused in checker.dropped:
            unused.severity = "warning"
            unused.hint = "Its value is never used, so the compiler drops it."
            trial.record.faults.append(unused)
        checker, plain = _guarded(trial, checker)
    if not checker.guarded:
        raise Skip("; ".join(checker.not_checked) or "no Triton kernel is launched on this case")
    for note in checker.not_checked:
        trial.record.note(note)
    sightings = checker.sightings
    # Wrong numbers are for `eager` to report, and would make every experiment look guilty.
    if trial.heavy or not (sightings.unpadded or sightings.foreign) or trial.misses(plain):
        return
    for site in sorted(sightings.foreign):
        if _spoils(trial, plain, Experiment(stale=site)):
            raise _race(site, checker)
    if sightings.unpadded and _spoils(trial, plain, Experiment(poison=EVERY_SITE)):
        for site in sorted(sightings.unpadded):
            if _spoils(trial, plain, Experiment(poison=site)):
                trial.record.faults.append(_unpadded(site, checker))


def _guarded(trial: Trial, after: Checker | None) -> tuple[Checker, Run]:
    checker = Checker(after=after)
    # The last of these sees a launch first, and the checker hands none on.
    with checker.checking(trial.record.launches.note), trial.pace.kept():
        return checker, trial.run()


def _spoils(trial: Trial, plain: Run, experiment: Experiment) -> bool:
    with Checker(experiment).checking():
        results = trial.run().results
    return bool(trial.misses(plain, results))


def _race(site: Site, checker: Checker) -> Fault:
    return Fault(
        "race",
        "this load reads what another program of the same launch stores, and the result is "
        "wrong unless that program has finished",
        location=site.place,
        launch=checker.launches.get(site),
        hint="Programs run at the same time. Use an atomic, or give each its own buffer.",
    )


def _unpadded(site: Site, checker: Checker) -> Fault:
    return Fault(
        "uninitialized",
        "the masked lanes of this load are undefined, yet they reach the result",
        severity="warning",
        location=site.place,
        launch=checker.launches.get(site),
        hint="NVIDIA GPUs happen to give zeros there. Say so with `other=0.0`.",
    )
