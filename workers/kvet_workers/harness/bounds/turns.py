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
    """Leaves the results of the order from first to last, but those of the other order in the
    arguments that the site `late` stores to."""
    before = _saved(extents)
    if (violation := launch.in_turn(backwards=False)) or late == NO_SITE or launch.writes_elsewhere:
        return violation, []
    forwards = _saved(extents)
    _restore(extents, before)
    if violation := launch.in_turn(backwards=True):
        return violation, []
    backwards = _saved(extents)
    clashes: dict[int, Clash] = {}
    for extent, one, other in zip(extents, forwards, backwards, strict=True):
        element = _first_difference(extent, one, other)
        if element is not None and (clash := _store_to(launch, extents, before, extent, element)):
            clashes[extent.tag] = clash
    _restore(extents, backwards if late == EVERY_SITE else forwards)
    for extent, memory in zip(extents, backwards, strict=True):
        if extent.tag in clashes and clashes[extent.tag].site == late:
            extent.memory.copy_(memory)
    return None, list(clashes.values())


def _saved(extents: list[Extent]) -> list[Tensor]:
    return [extent.memory.clone() for extent in extents]


def _restore(extents: list[Extent], saved: list[Tensor]) -> None:
    for extent, memory in zip(extents, saved, strict=True):
        extent.memory.copy_(memory)


def _first_difference(extent: Extent, one: Tensor, other: Tensor) -> int | None:
    differs = (one != other).view(extent.elements, extent.tensor.element_size()).any(1)
    if extent.owned is not None:
        differs &= extent.owned.bool()
    return int(differs.byte().argmax()) if differs.any() else None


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
