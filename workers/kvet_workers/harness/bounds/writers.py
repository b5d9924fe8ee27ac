"""Keeps, in the interpreter, which program of a launch last stored each element.

Programs run one after another here, so a later one's write always wins. On a GPU the store that it
replaced could as well have landed after it, unless the later program had waited for the other.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from kvet_workers.harness.bounds.model import EVERY_SITE, Clash, Extent, Site

Array = np.ndarray[Any, Any]
_NONE = -1


class _Memory:
    """One argument. Each write of the launch has a number, in the order in which they ran."""

    def __init__(self, extent: Extent) -> None:
        self.name = extent.name
        self.values = extent.memory.numpy().view(f"V{extent.tensor.element_size()}")
        self.last = np.full(extent.elements, _NONE, np.int32)  # the store that came last
        # The store that could have come later still: its value, and the write that replaced it.
        self.rival = np.full(extent.elements, _NONE, np.int32)
        self.rival_values = np.empty_like(self.values)
        self.replacer = np.empty_like(self.rival)
        self.has_rivals = False


class Writers:
    def __init__(self, late: int) -> None:
        """The replaced stores of the site `late` do land late."""
        self.clashes: dict[Site, Clash] = {}
        self._late = late
        self._memories: dict[int, _Memory] = {}
        self._writes: list[tuple[Site, tuple[int, ...]]] = []
        self._program: tuple[int, ...] = ()
        self._own_from = 0  # the number of the running program's first write
        self._has_waited = False

    def running(self, program: tuple[int, ...]) -> None:
        if program != self._program:
            self._program, self._own_from, self._has_waited = program, len(self._writes), False

    def waited(self) -> None:
        """The program has learnt how far others are, so what it does next may be in its turn."""
        self._has_waited = True

    def knows(self, extent: Extent) -> bool:
        return extent.tag in self._memories

    def foreign(self, extent: Extent, elements: Array) -> Array:
        """For each element of an argument that it `knows`, whether another program stored it."""
        last = self._memories[extent.tag].last[elements]
        return np.asarray((last != _NONE) & (last < self._own_from))

    @contextmanager
    def writing(self, site: Site, extent: Extent, elements: Array, width: int) -> Iterator[None]:
        """Around a store or an atomic of `width` bytes at each element."""
        if not self.knows(extent):
            self._memories[extent.tag] = _Memory(extent)
        memory, size = self._memories[extent.tag], extent.tensor.element_size()
        if width > size:
            elements = (elements[:, None] + np.arange(width // size)).ravel()
        write = len(self._writes)
        self._writes.append((site, self._program))
        if self._has_waited or width < size:  # programs may each own a part of an element
            memory.rival[elements] = _NONE
            yield
        elif len(taken := elements[self.foreign(extent, elements)]):
            old = memory.values[taken]
            yield
            # A write of the same value must not hide an earlier store of another.
            newer = (old != memory.values[taken]) | (memory.rival[taken] == _NONE)
            taken, old = taken[newer], old[newer]
            memory.rival[taken], memory.rival_values[taken] = memory.last[taken], old
            memory.replacer[taken], memory.has_rivals = write, True
        else:
            yield
        if site.operation == "store":
            memory.last[elements] = write

    def reading(self, extent: Extent, elements: Array) -> None:
        if (memory := self._memories[extent.tag]).has_rivals:
            self._settle(memory, elements[memory.rival[elements] != _NONE])

    def finish(self) -> None:
        for memory in self._memories.values():
            if memory.has_rivals:
                self._settle(memory, np.flatnonzero(memory.rival != _NONE))

    def _settle(self, memory: _Memory, elements: Array) -> None:
        """These elements are about to be used, so it now matters which write came last."""
        elements = elements[memory.rival_values[elements] != memory.values[elements]]
        rivals = memory.rival[elements]
        numbers, firsts = np.unique(rivals, return_index=True)
        landing = []
        for number, element in zip(numbers.tolist(), elements[firsts].tolist(), strict=True):
            site, program = self._writes[number]
            if site not in self.clashes:
                other_site, other = self._writes[memory.replacer[element]]
                clash = Clash(site, [*program], memory.name, element, other_site, [*other])
                self.clashes[site] = clash
            if self._late in (EVERY_SITE, site):
                landing.append(number)
        late = elements[np.isin(rivals, landing)]
        memory.values[late], memory.rival[late] = memory.rival_values[late], _NONE
