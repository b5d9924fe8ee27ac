"""Finds a case with more elements than an int32 can count, if the op's sizes allow one."""

from collections.abc import Callable

from kvet_schemas.cases import Case
from kvet_workers.engine.cases import choices
from kvet_workers.engine.cases.outline import Outline, steady
from kvet_workers.engine.cases.sources import Drawn
from kvet_workers.protocol import Described

PAST_INT32 = 2**31
# Runs the reference on a case, and says what it cost. None if it is too big for that.
Weigh = Callable[[Case], Described | None]


def past_int32(outline: Outline, wish: Case, weigh: Weigh) -> tuple[Case, list[str]] | None:
    """The case, and the sizes that grew. Each is one in which the op's work grows no faster than
    its inputs, so that a right kernel ends in time."""
    source, grown = outline.source, []
    if not isinstance(drawn := source.draw(wish), Drawn):
        return None
    start = steady(source, drawn).case
    case = start
    for name in filter(None, [outline.outer, *outline.others, outline.inner]):
        if name not in case.dims or not (line := _line(outline, start, name, weigh)):
            continue
        size, elements, slope = line
        scale = case.elements / max(start.elements, 1)  # by the sizes that grew before
        needed = size + int((PAST_INT32 / scale - elements) / slope) + 64
        drawn = source.draw(_resized(outline, case, name, needed))
        if not isinstance(drawn, Drawn):
            return None
        case = drawn.case
        grown.append(name)
        if case.elements > PAST_INT32:
            return _with_random_indices(outline, drawn), grown
    return None


def _line(outline: Outline, case: Case, name: str, weigh: Weigh) -> tuple[int, int, float] | None:
    """A size, the elements at it, and how many more each step gives. None unless all is linear."""
    bounds = outline.sizes[name]
    step = min(256, bounds.max // 3) // bounds.multiple_of * bounds.multiple_of
    sizes = [bounds.nearest(1) - 1 + step * count for count in (1, 2, 3)]
    draws = [outline.source.draw(_resized(outline, case, name, size)) for size in sizes]
    costs = [weigh(drawn.case) if isinstance(drawn, Drawn) else None for drawn in draws]
    small, medium, large = costs
    if not (small and medium and large) or large.elements <= medium.elements:
        return None
    first, second, third = (d.told.sizes[name].value for d in draws if isinstance(d, Drawn))
    bends = (large.work - medium.work) * (second - first) > 1.01 * (medium.work - small.work) * (
        third - second
    )
    if bends or large.operations > small.operations:
        return None
    return third, large.elements, (large.elements - medium.elements) / (third - second)


def _resized(outline: Outline, case: Case, name: str, size: int) -> Case:
    is_list = isinstance(case.dims[name], list)
    return choices.resized(case, name, [size] if is_list else outline.source.nearest(name, size))


def _with_random_indices(outline: Outline, drawn: Drawn) -> Case:
    """Both ends of an index are reached, and not all of its elements meet at one."""
    indices = [name for name in drawn.integers if drawn.told.tensors[name].argument]
    wish = choices.with_traits(drawn.case, *indices, values="ends")
    other = outline.source.draw(wish) if indices else None
    is_huge = isinstance(other, Drawn) and other.case.elements > PAST_INT32
    return other.case if isinstance(other, Drawn) and is_huge else drawn.case
