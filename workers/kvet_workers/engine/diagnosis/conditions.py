"""What a shrunk failure depends on, found by trying each choice's other values."""

import math
from collections.abc import Iterable, Iterator, Sequence

from kvet_schemas.cases import Case
from kvet_schemas.findings import Finding
from kvet_schemas.jobs import Check
from kvet_schemas.ops import LEADING
from kvet_workers.engine.cases import choices, problem
from kvet_workers.engine.cases.outline import Outline
from kvet_workers.engine.cases.sources import Drawn
from kvet_workers.engine.diagnosis.search import Search

NARROW_MISS = 3  # allowances
INTEGER_KINDS = {
    "highest": "is at the top of its range",
    "ends": "holds both ends of its range",
    "lowest": "is at the bottom of its range",
    "normal": "is random",
    "identical": "repeats one value",
}


def conditions(search: Search, outline: Outline) -> Iterator[str]:
    yield from _of_integers(search)
    yield from _of_options(search)
    case = search.case
    kinds = [t.values for t in case.tensors.values() if not choices.is_integer(t)]
    is_narrow = (miss := search.finding.mismatch) is not None and miss.allowances < NARROW_MISS
    if is_narrow or {case.grad.values, *kinds} != {"normal"}:
        return  # whether a smaller case fails is then the luck of its values
    rows, rank = rows_of(case), len(case.shape)
    if len(rows) > 1 and search.passes(flatter(case)):
        higher = search.same_way(choices.resized(case, LEADING, [1, *rows]))
        yield f"fails at rank {rank}{' and up' if higher else ''}; {rank - 1}-D passes"
    elif rows:
        yield from _of_size(search, outline, LEADING, math.prod(rows))
    for name, size in case.dims.items():
        if isinstance(size, int):
            yield from _of_size(search, outline, name, size)


def of_a_problem(finding: Finding, checks: Iterable[Check]) -> Finding:
    """Each harder case differs in one way from one of the problem's own, which has run too."""
    assert finding.case
    chosen = finding.case.scalars.items()
    own = [c for c in checks if problem.is_own(c.case) and c.case.scalars.items() <= chosen]
    if not any(check.mode == finding.mode and check.outcome == "passed" for check in own):
        return finding
    ways = (problem.HARDER[way] for way in problem.HARDER if way in chosen)
    told = [f"fails when {way}; the problem's own case passes" for way in ways]
    return finding.model_copy(update={"conditions": told})


def rows_of(case: Case) -> list[int]:
    """The sizes that a table's `...` stands for."""
    rows = case.dims.get(LEADING, [])
    return rows if isinstance(rows, list) else []


def flatter(case: Case) -> Case:
    first, second, *rest = rows_of(case)
    return choices.resized(case, LEADING, [first * second, *rest])


def _of_integers(search: Search) -> Iterator[str]:
    for name, tensor in search.case.tensors.items():
        if choices.is_integer(tensor) and tensor.values != "normal":
            wishes = (choices.with_traits(search.case, name, values=kind) for kind in INTEGER_KINDS)
            if passing := next((search.draw(w) for w in wishes if search.passes(w)), None):
                now, other = _holding(search.drawn, name), _holding(passing, name)
                yield f"fails when `{name}` {now}; passes when it {other}"


def _holding(drawn: Drawn, name: str) -> str:
    tensor = drawn.told.tensors[name]
    return (
        f"is {tensor.shown}" if tensor.shown else INTEGER_KINDS.get(tensor.case.values, "is random")
    )


def _of_options(search: Search) -> Iterator[str]:
    for name, option in search.drawn.told.options.items():
        others = [value for value in option.values if value != option.value]
        passing = [v for v in others if search.passes(choices.with_option(search.case, name, v))]
        if passing:
            yield _told(f"{name}={option.value}", passing)


def _of_size(search: Search, outline: Outline, name: str, size: int) -> Iterator[str]:
    def passes(other: int) -> bool:
        wish = choices.resized(search.case, name, [other] if name == LEADING else other)
        drawn = search.draw(wish) if outline.source.nearest(name, other) == other else None
        return bool(drawn and drawn.told.sizes[name].value == other and search.passes(wish))

    below = 1 << max(size - 1, 1).bit_length() - 1
    if listed := search.drawn.told.sizes[name].bounds.values:
        others = listed
    elif size > 2:
        others = [below, 2 * below]
    else:
        others = [1] if size == 2 and name != outline.inner else [4]
    if passing := [other for other in others if other not in (0, size) and passes(other)]:
        yield _told(f"{size:,} rows" if name == LEADING else f"{name}={size}", passing)


def _told(failing: str, passing: Sequence[object]) -> str:
    *most, last = map(str, passing)
    listed = f"{', '.join(most)} and {last} pass" if most else f"{last} passes"
    return f"fails with {failing}; {listed}"
