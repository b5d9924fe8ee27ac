"""Adds up what a job's checks say of the candidate's kernels."""

from collections.abc import Iterable

from kvet_schemas.jobs import Coverage

MOST_KERNELS, MOST_CONFIGURATIONS = 500, 200
_USES = ("launched", "called", "never")


class Tally:
    def __init__(self) -> None:
        self._kernels: dict[tuple[str, int], Coverage] = {}

    def add(self, seen: Iterable[Coverage]) -> None:
        for new in seen:
            old = self._kernels.setdefault((new.location.file, new.location.line), new)
            old.use = min(old.use, new.use, key=_USES.index)
            old.judged = list(dict.fromkeys([*old.judged, *new.judged]))[:MOST_CONFIGURATIONS]
            others = dict.fromkeys([*old.unjudged, *new.unjudged])
            old.unjudged = [c for c in others if c not in old.judged][:MOST_CONFIGURATIONS]

    def total(self) -> list[Coverage]:
        in_files = [self._kernels[place] for place in sorted(self._kernels)]
        return sorted(in_files, key=lambda kernel: _USES.index(kernel.use))[:MOST_KERNELS]
