"""Tells a reference that is broken from one that only refuses an odd case."""

from collections.abc import Callable

from kvet_schemas.cases import Case
from kvet_workers.protocol import Result


class Rejections:
    def __init__(self) -> None:
        self._tried: dict[str, Case] = {}
        self._reasons: dict[str, str] = {}

    def note(self, case: Case, result: Result) -> None:
        if result.rejected or result.completed or result.findings:
            self._tried[case.id] = case
        if result.rejected:
            self._reasons.setdefault(case.id, str(result.skipped))

    def mistake(self, strictly: bool) -> str | None:
        """If it took no case at all, or with `strictly` not half of them, or none that has some
        option's value."""
        if reason := self._if_all(lambda case: 0 not in case.shape):
            return f"on every case, {reason}"
        options = {pair for case in self._tried.values() for pair in case.scalars.items()}
        for name, value in sorted(options, key=repr) if strictly else []:

            def has_it(case: Case, pair: tuple[str, object] = (name, value)) -> bool:
                return pair in case.scalars.items() and 0 not in case.shape

            if reason := self._if_all(has_it):
                return f"with {name}={value}, {reason}"
        if strictly and len(self._reasons) > len(self._tried) / 2:
            share = f"{len(self._reasons)} of {len(self._tried)} cases"
            return f"on {share}, {next(iter(self._reasons.values()))}"
        return None

    def _if_all(self, is_among: Callable[[Case], bool]) -> str | None:
        reasons = [self._reasons.get(case.id) for case in self._tried.values() if is_among(case)]
        return reasons[0] if reasons and all(reasons) else None
