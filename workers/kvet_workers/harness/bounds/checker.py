"""Runs each launch under the guard, and raises at the first that leaves its arguments."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kvet_workers.harness.bounds import guard_gpu, guard_interpreter
from kvet_workers.harness.bounds.explanation import explain
from kvet_workers.harness.bounds.model import Experiment, Sightings, Site, extents_of
from kvet_workers.harness.candidate import kernel_source
from kvet_workers.harness.faults import Fault
from kvet_workers.harness.hooks import compiled_code
from kvet_workers.harness.hooks.launches import Launch, intercepting
from kvet_workers.harness.places import Place


class Checker:
    def __init__(
        self, experiment: Experiment | None = None, after: "Checker | None" = None
    ) -> None:
        """It goes on `after` another, knowing the loads that the compiler drops."""
        self.sightings: Sightings = Sightings(dropped=after.sightings.dropped if after else {})
        # Such a load hides any later fault of its launch, until it is known.
        self.dropped: list[Fault] = []
        self.guarded = 0
        self.launches: dict[int, Place | None] = {}  # by site, the first launch that showed it
        self._experiment = experiment or Experiment()
        self._unguarded: list[str] = []
        self._fault: Fault | None = None

    @contextmanager
    def checking(self, note: Callable[[Launch], None] = lambda _: None) -> Iterator[None]:
        try:
            with intercepting(self.launch, note):
                yield
        finally:
            if self._fault:  # even if the candidate caught it
                raise self._fault

    @property
    def not_checked(self) -> list[str]:
        unfollowed = [
            f"the {site.operation} at {site.place}, whose pointer does not come straight from "
            "a tensor argument"
            for site in sorted(self.sightings.unfollowed)
        ]
        hidden = [f"what follows the unused load at {f.location}, once" for f in self.dropped]
        gaps = dict.fromkeys([*self._unguarded, *unfollowed, *hidden])
        return [f"not checked: {what}" for what in gaps]

    def launch(self, launch: Launch) -> Any:
        extents = extents_of(launch.arguments, launch.constants)
        guard = guard_interpreter if launch.interpreted else guard_gpu
        try:
            violation = guard.run(launch, extents, self._experiment, self.sightings)
        except guard_gpu.Unguardable as reason:
            self._unguarded.append(f"`{launch.name}`, because {reason}")
        else:
            self.guarded += 1
            seen = self.sightings
            for site in (*seen.unpadded, *seen.foreign, *seen.clashes):
                self.launches.setdefault(site, launch.site)
            if (
                violation
                and not violation.cut_the_launch_short
                and _is_dropped(launch, violation.site)
            ):
                self.sightings.dropped_in(launch.constants).add(violation.site)
                self.dropped.append(explain(launch, extents, violation))
            elif violation:
                self._fault = self._fault or explain(launch, extents, violation)
                raise self._fault
            return None
        return launch.proceed()


def _is_dropped(launch: Launch, site: Site) -> bool:
    """A load whose value is never used does not reach the GPU."""
    if site.operation != "load" or not site.filename:
        return False
    lines = kernel_source.statement_at(site.filename, site.line)
    return compiled_code.leaves_out(compiled_code.ttir_of(launch), site.filename, lines)
