"""Shrinks a failing case to the smallest that fails the same way, and says what matters."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from kvet_schemas.cases import Case
from kvet_schemas.findings import Finding
from kvet_schemas.jobs import Check
from kvet_schemas.modes import MODES
from kvet_schemas.ops import GRAD, LEADING
from kvet_schemas.requests import JobRequest
from kvet_workers.engine.cases.recipes import Recipe, recipe_of
from kvet_workers.engine.diagnosis.merging import is_plain, signature

Trait = TypeVar("Trait")

BUDGET_S = 15.0
COSTLY_ELEMENTS = 2**14
_LEFT_ALONE = {"timeout", "regression", "refused", "not_traceable", "bad_candidate"}
_VALUES = {
    "shifted": "has a mean of 3",
    "large": "has values in the hundreds",
    "tiny": "has values near 0.001",
    "negative": "has values near -300",
    "distant": "has a mean of 1,000",
    "masked": "has values near -30,000",
    "zeros": "holds zeros",
    "identical": "has identical rows",
}


def can_shrink(finding: Finding) -> bool:
    if finding.severity != "error" or finding.case is None or finding.mode not in MODES:
        return False
    if finding.kind == "race":  # only `bounds` finds one for certain
        return finding.mode == "bounds"
    return finding.kind not in _LEFT_ALONE and finding.mode in ("bounds", "eager", "opcheck")


def shrink(request: JobRequest, finding: Finding, probe: Callable[[str, Case], Check]) -> Finding:
    assert finding.case
    recipe = recipe_of(request.spec, finding.case)
    if recipe is None:
        return finding
    search = _Search(request, finding, recipe, probe)
    if finding.case.capture and not search.forget_values():
        return finding.model_copy(update={"conditions": list(search.needed)})
    if finding.case.elements > COSTLY_ELEMENTS:
        search.simplify_sizes()
    search.simplify_traits()
    search.simplify_rank()
    search.simplify_sizes()
    conditions = list(search.conditions())
    kept = {"cases": finding.cases, "symptoms": finding.symptoms, "conditions": conditions}
    return search.finding.model_copy(update=kept)


class _Search:
    def __init__(
        self,
        request: JobRequest,
        finding: Finding,
        recipe: Recipe,
        probe: Callable[[str, Case], Check],
    ) -> None:
        self.finding, self._recipe = finding, recipe
        self._request, self._op, self._probe = request, request.spec, probe
        self._way = _way_of(finding)
        self._checks: dict[str, Check] = {}
        self._deadline = time.monotonic() + BUDGET_S
        self.needed: list[str] = []

    def forget_values(self) -> bool:
        """Whether it fails on generated values, as it did on captured ones."""
        if self._passes(self._recipe):
            self.needed.append("fails on the captured tensors; generated ones pass")
        return self._adopt(self._recipe)

    def simplify_traits(self) -> None:
        tried: set[str] = set()
        while trait := next((t for t in self._traits(self._recipe) if t[0] not in tried), None):
            condition, simpler = trait
            tried.add(condition)
            if not self._adopt(simpler) and self._passes(simpler):
                self.needed.append(condition)

    def simplify_rank(self) -> None:
        while len(self._rows) > 1 and self._adopt(self._flatter()):
            pass

    def simplify_sizes(self) -> None:
        for dim, size in self._recipe.dims.items():
            for axis in range(len(size)) if isinstance(size, list) else [None]:
                self._lower(dim, axis)

    def conditions(self) -> Iterator[str]:
        yield from self.needed
        if self._recipe.values:
            return  # whether a smaller case fails is then the luck of its values
        rows, rank = self._rows, len(self._recipe.case(self._op).shape)
        if len(rows) > 1 and self._passes(self._flatter()):
            higher = self._same_way(self._recipe.resized(LEADING, [1, *rows]))
            yield f"fails at rank {rank}{' and up' if higher else ''}; {rank - 1}-D passes"
        elif rows:
            yield from self._size_conditions(LEADING, math.prod(rows))
        for dim, size in self._recipe.dims.items():
            if isinstance(size, int):
                yield from self._size_conditions(dim, size)

    @property
    def _rows(self) -> list[int]:
        rows = self._recipe.dims.get(LEADING, [])
        assert isinstance(rows, list)
        return rows

    def _traits(self, recipe: Recipe) -> Iterator[tuple[str, Recipe]]:
        """Each way in which the recipe is not plain: in words, and the recipe without it."""
        if recipe.autocast:
            yield "fails under autocast, and passes without", replace(recipe, autocast=None)
        for name, layout in recipe.layouts.items():
            plain = replace(recipe, layouts=_without(recipe.layouts, name))
            yield f"fails when {_called(name)} has the layout `{layout}`; contiguous passes", plain
        for name, kind in recipe.values.items():
            plain = replace(recipe, values=_without(recipe.values, name))
            yield f"fails when {_called(name)} {_VALUES[kind]}; standard normal values pass", plain
        for name, value in recipe.scalars.items():
            plain = replace(recipe, scalars=_without(recipe.scalars, name))
            yield f"fails with {name}={value}; {self._op.scalars[name][0]} passes", plain
        for name in sorted(recipe.frozen):
            plain = replace(recipe, frozen=recipe.frozen - {name})
            yield f"fails when `{name}` is frozen; passes when it is trained", plain
        if recipe.dtypes:
            odd = ", ".join(f"a {dtype} `{name}`" for name, dtype in recipe.dtypes.items())
            yield (
                f"fails with {odd} in {recipe.dtype}; one dtype passes",
                replace(recipe, dtypes={}),
            )
        elif recipe.dtype != "float32" and "float32" in self._request.intent.dtypes:
            yield f"fails in {recipe.dtype}; float32 passes", replace(recipe, dtype="float32")

    def _flatter(self) -> Recipe:
        first, second, *rest = self._rows
        return self._recipe.resized(LEADING, [first * second, *rest])

    def _sized(self, dim: str, axis: int | None, size: int) -> Recipe:
        if axis is None:
            return self._recipe.resized(dim, self._op.nearest_size(dim, size))
        return self._recipe.resized(dim, [*self._rows[:axis], size, *self._rows[axis + 1 :]])

    def _lower(self, dim: str, axis: int | None) -> None:
        now = self._recipe.dims[dim] if axis is None else self._rows[axis]
        assert isinstance(now, int)
        # A row of one element is a special case of its own, and makes every stride look alike.
        least = 2 if dim == self._op.table[self._op.first].axes[-1] else 1
        for size in range(least, min(now, 4)):
            if self._adopt(self._sized(dim, axis, size)):
                return
        # Faults begin just past powers of two. Bisection takes them not to end again.
        ladder = [size for power in range(2, 41) if (size := 2**power + 1) < now]
        while ladder:
            middle = len(ladder) // 2
            failed = self._adopt(self._sized(dim, axis, ladder[middle]))
            ladder = ladder[:middle] if failed else ladder[middle + 1 :]

    def _size_conditions(self, dim: str, size: int) -> Iterator[str]:
        def passes(other: int) -> bool:
            allowed = self._op.nearest_size(dim, other) == other
            return allowed and self._passes(
                self._recipe.resized(dim, [other] if dim == LEADING else other)
            )

        below = 1 << max(size - 1, 1).bit_length() - 1
        others = (
            [below, 2 * below] if size > 2 else [4] if dim != LEADING or not size else [size - 1]
        )
        if passing := [str(other) for other in others if other not in (0, size) and passes(other)]:
            what = f"{size:,} rows" if dim == LEADING else f"{dim}={size}"
            yield f"fails with {what}; {' and '.join(passing)} pass{'es' * (len(passing) == 1)}"

    def _check(self, recipe: Recipe) -> Check | None:
        case = recipe.case(self._op)
        if case.id not in self._checks and time.monotonic() < self._deadline:
            self._checks[case.id] = self._probe(self.finding.mode, case)
        return self._checks.get(case.id)

    def _same_way(self, recipe: Recipe) -> Finding | None:
        check = self._check(recipe)
        return next((f for f in check.findings if _way_of(f) == self._way), None) if check else None

    def _passes(self, recipe: Recipe) -> bool:
        check = self._check(recipe)
        return check is not None and check.outcome == "passed"

    def _adopt(self, recipe: Recipe) -> bool:
        """Only if it fails as plainly: a near miss would read as a false alarm."""
        found = self._same_way(recipe)
        if found is None or (is_plain(self.finding) and not is_plain(found)):
            return False
        # On a tiny case only the second call's values may show it, which would suggest stale state.
        if _when(found) and not _when(self.finding):
            return False
        self._recipe, self.finding = recipe, found
        return True


def _way_of(finding: Finding) -> tuple[object, ...]:
    return (*signature(finding), finding.severity, finding.access and finding.access.suspect)


def _when(finding: Finding) -> str:
    return finding.mismatch.when if finding.mismatch else ""


def _without(traits: dict[str, Trait], name: str) -> dict[str, Trait]:
    return {key: trait for key, trait in traits.items() if key != name}


def _called(name: str) -> str:
    return "the incoming gradient" if name == GRAD else f"`{name}`"
