"""Runs a launch's programs on a GPU one at a time, first to last and last to first.

Either is an order that a GPU may choose. What the two leave in memory is then compared.
"""

from dataclasses import replace
from typing import Protocol

from torch import Tensor

from kvet_workers.harness.bounds.model import (
    EVERY_SITE,
    NO_SITE,
    Clash,
    Extent,
    Site,
    Violation,
)

_MOST_TRIES = 4


class Runnable(Protocol):
    writes_elsewhere: bool  # than to its arguments, so that a run cannot be undone

    def at_once(self, extents: list[Extent], unlogged: set[Site]) -> Violation | None: ...

    def in_turn(self, backwards: bool) -> Violation | None: ...


def run(launch: Runnable, extents: list[Extent], late: int) -> tuple[Violation | None, list[Clash]]:
    """Leaves the results of the order from first to last, but those of the other order where
    the site `late` stores."""
    before = _saved(extents)
    if (violation := launch.in_turn(backwards=False)) or late == NO_SITE or launch.writes_elsewhere:
        return violation, []
    forwards = _saved(extents)
    _restore(extents, before)
    if violation := launch.in_turn(backwards=True):
        return violation, []
    backwards = _saved(extents)
    clashes: list[Clash] = []
    for extent, one, other in zip(extents, forwards, backwards, strict=True):
        for element, part in _differences(extent, one, other):
            if clash := _store_to(launch, extents, before, extent, element):
                clashes.append(clash)
                if clash.site == late:
                    one[part] = other[part]
    _restore(extents, backwards if late == EVERY_SITE else forwards)
    return None, clashes


def _saved(extents: list[Extent]) -> list[Tensor]:
    return [extent.memory.clone() for extent in extents]


def _restore(extents: list[Extent], saved: list[Tensor]) -> None:
    for extent, memory in zip(extents, saved, strict=True):
        extent.memory.copy_(memory)


def _differences(extent: Extent, one: Tensor, other: Tensor) -> list[tuple[int, slice]]:
    """The first and the last element that differ, each with the bytes that are nearer to it.

    One of the two may be harmless, and belong to another store."""
    size = extent.tensor.element_size()
    differs = (one != other).view(extent.elements, size).any(1)
    if extent.owned is not None:
        differs &= extent.owned.bool()
    if not len(elements := differs.nonzero()):
        return []
    first, last = int(elements[0]), int(elements[-1])
    middle = ((first + last) // 2 + 1) * size
    return [(first, slice(middle)), (last, slice(middle, None))][: len(elements)]


def _store_to(
    launch: Runnable, extents: list[Extent], before: list[Tensor], extent: Extent, element: int
) -> Clash | None:
    """Takes the element away from its argument, so that the guard reports who reaches it."""
    holed = [replace(own, hole=element) if own is extent else own for own in extents]
    others: set[Site] = set()
    for _ in range(_MOST_TRIES):
        _restore(extents, before)
        if not (found := launch.at_once(holed, others)):
            return None
        if found.site.operation == "store":
            return Clash(found.site, found.program_id, extent.name, element)
        others.add(found.site)
    return None
