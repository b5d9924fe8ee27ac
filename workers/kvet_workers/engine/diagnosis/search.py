"""Tries other cases for one finding, and keeps the simplest that fails the same way."""

import time
from collections.abc import Callable

from kvet_schemas.cases import Case
from kvet_schemas.findings import Finding
from kvet_schemas.jobs import Check
from kvet_workers.engine.cases import choices
from kvet_workers.engine.cases.sources import Drawn, Source
from kvet_workers.engine.diagnosis.merging import is_plain, signature

Probe = Callable[[str, Case], Check]  # runs a mode on a case


class Search:
    def __init__(
        self, finding: Finding, drawn: Drawn, source: Source, probe: Probe, budget_s: float
    ) -> None:
        """After `budget_s`, whatever has not been tried neither passes nor fails."""
        self.finding, self.drawn, self._source, self._probe = finding, drawn, source, probe
        self._way = _way_of(finding)
        self._draws: dict[str, Drawn | None] = {}
        self._checks: dict[str, Check] = {}
        self._budget_s = budget_s
        self.restart_clock()
        # Where nothing says which cases are valid: a case like it, which must pass.
        self.control: Callable[[Case], Case] | None = None

    @property
    def case(self) -> Case:
        return self.drawn.case

    def restart_clock(self) -> None:
        self._deadline = time.monotonic() + self._budget_s

    def draw(self, wish: Case) -> Drawn | None:
        """None too if a tensor turns empty, for then little is computed, and all else changes."""
        key = wish.model_dump_json()
        if key not in self._draws and time.monotonic() < self._deadline:
            drawn = self._source.draw(wish)
            self._draws[key] = drawn if isinstance(drawn, Drawn) else None
        found = self._draws.get(key)
        is_emptier = found and choices.empty_tensors(found.case) - choices.empty_tensors(self.case)
        return None if is_emptier else found

    def passes(self, wish: Case) -> bool:
        check = self._check(wish)
        return check is not None and check.outcome == "passed"

    def same_way(self, wish: Case) -> Finding | None:
        check = self._check(wish)
        return next((f for f in check.findings if _way_of(f) == self._way), None) if check else None

    def adopt(self, wish: Case) -> bool:
        """Only if it fails as plainly: a near miss would read as a false alarm."""
        found, drawn = self.same_way(wish), self.draw(wish)
        if not found or not drawn or (is_plain(self.finding) and not is_plain(found)):
            return False
        # On a tiny case only the second call's values may show it, which would suggest stale state.
        if _when(found) and not _when(self.finding):
            return False
        if self.control and not self.passes(self.control(wish)):
            return False
        self.drawn, self.finding = drawn, found
        return True

    def _check(self, wish: Case) -> Check | None:
        if not (drawn := self.draw(wish)):
            return None
        if drawn.case.id not in self._checks and time.monotonic() < self._deadline:
            self._checks[drawn.case.id] = self._probe(self.finding.mode, drawn.case)
        return self._checks.get(drawn.case.id)


def _way_of(finding: Finding) -> tuple[object, ...]:
    return (*signature(finding), finding.severity, finding.access and finding.access.suspect)


def _when(finding: Finding) -> str:
    return finding.mismatch.when if finding.mismatch else ""
