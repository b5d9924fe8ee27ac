"""Moves a wish's sizes until they make a case, and one within a budget."""

from collections.abc import Collection, Iterator

from kvet_schemas.cases import Case
from kvet_workers.commands import Budget
from kvet_workers.engine.cases.choices import resized
from kvet_workers.engine.cases.sources import Drawn, Source
from kvet_workers.protocol import Undrawn

MOST_STEPS = 24


def fit(
    source: Source,
    wish: Case,
    budget: Budget | None = None,
    kept: Collection[str] = (),
    may_halve: bool = False,
) -> Drawn | Undrawn:
    """The `kept` sizes are the point of the case. With `may_halve` they give way last."""
    lowered: dict[str, int | list[int]] = {}
    drawn = source.draw(wish, budget)
    for _ in range(MOST_STEPS):
        if isinstance(drawn, Drawn):
            return _restored(source, drawn, lowered, budget)
        if drawn.too_big:
            steps = _lowerings(source, drawn, set(drawn.sizes) - set(kept), 4)
            steps = steps or _lowerings(source, drawn, kept if may_halve else (), 2)
            if not steps:
                break
            name, size = steps[0]
            if name not in kept:
                lowered.setdefault(name, wish.dims.get(name, drawn.sizes[name].value))
            wish = _resized(wish, name, size)
            drawn = source.draw(wish, budget)
        else:
            tries = ((w, source.draw(w, budget)) for w in _repairs(source, wish, drawn, kept))
            if not (found := next((pair for pair in tries if _is_better(pair[1], drawn)), None)):
                break
            wish, drawn = found
    return drawn


def _lowerings(
    source: Source, undrawn: Undrawn, names: Collection[str], factor: int
) -> list[tuple[str, int]]:
    """The greatest size first. Each stays odd, and so past the edge of a tile."""
    sizes = sorted(undrawn.sizes.items(), key=lambda pair: -pair[1].value)
    return [
        (name, lower)
        for name, size in sizes
        if name in names
        and (lower := source.nearest(name, size.bounds.nearest(size.value // factor | 1)))
        < size.value
    ]


def _restored(
    source: Source, drawn: Drawn, lowered: dict[str, int | list[int]], budget: Budget | None
) -> Drawn:
    """A size that was lowered on the way may not have been the costly one."""
    for name, size in list(lowered.items()):
        if isinstance(larger := source.draw(resized(drawn.case, name, size), budget), Drawn):
            drawn = larger
    return drawn


def _repairs(source: Source, wish: Case, undrawn: Undrawn, kept: Collection[str]) -> Iterator[Case]:
    """As when there are more slots to fill than to choose from: either size may give way."""
    free = [name for name in reversed(undrawn.sizes) if name not in kept and undrawn.needs]
    for name in free:
        if undrawn.sizes[name].value < undrawn.needs:
            yield _resized(wish, name, source.nearest(name, undrawn.needs + 2))
    for name, size in _lowerings(source, undrawn, free, 4):
        yield _resized(wish, name, size)


def _is_better(new: Drawn | Undrawn, old: Drawn | Undrawn) -> bool:
    assert isinstance(old, Undrawn)
    return isinstance(new, Drawn) or 0 < new.needs < old.needs


def _resized(wish: Case, name: str, size: int) -> Case:
    return resized(wish, name, [size] if isinstance(wish.dims.get(name), list) else size)
