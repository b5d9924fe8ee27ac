"""What the GPU's guard and the interpreter's share."""

import zlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from kvet_schemas.layouts import span
from kvet_workers.harness import places
from kvet_workers.harness.hooks.launches import tensors_among

TAG_SHIFT = 56
ADDRESS_BITS = (1 << TAG_SHIFT) - 1
MOST_ARGUMENTS = 126
OPERATIONS = ("load", "store", "atomic")
EVERY_SITE, NO_SITE = -1, -2


class Site(int):
    """An access in the source, as a number that can be compiled into a cached kernel."""

    @classmethod
    def of(
        cls, filename: str, line: int, operation: str, through_descriptor: bool = False
    ) -> "Site":
        kind = through_descriptor << 2 | OPERATIONS.index(operation)
        return cls(_file_code(filename) << 24 | line << 3 | kind)

    @property
    def through_descriptor(self) -> bool:
        return bool(self & 4)

    @property
    def operation(self) -> str:
        return OPERATIONS[self & 3]

    @property
    def filename(self) -> str | None:
        return next((f for f in places.candidate_files() if _file_code(f) == self >> 24), None)

    @property
    def line(self) -> int:
        return self >> 3 & (2**21 - 1)

    @property
    def place(self) -> places.Place | None:
        return places.place(file, self.line) if (file := self.filename) else None


def _file_code(filename: str) -> int:
    return zlib.crc32((places.short_name(filename) or "").encode()) + 1


@dataclass
class Extent:
    """The memory of one tensor argument. `tag` goes into its pointers' top byte."""

    name: str
    tensor: Tensor
    tag: int
    descriptor: Any = None  # the argument, if it is a descriptor of the tensor
    hole: int | None = None  # an element that is to count as outside

    @cached_property
    def elements(self) -> int:
        """Fewer than its shape says if its storage has shrunk, as a sharded parameter's does."""
        stored = self.tensor.untyped_storage().nbytes() // self.tensor.element_size()
        return min(self._span, max(stored - int(self.tensor.storage_offset()), 0))

    @cached_property
    def _span(self) -> int:
        return span(self.tensor.shape, self.tensor.stride())

    @property
    def has_shrunk(self) -> bool:
        return self.elements < self._span

    @cached_property
    def memory(self) -> Tensor:
        """Its bytes, gaps included. Autograd does not see a write to these."""
        tensor, size = self.tensor, self.tensor.element_size()
        flat = torch.empty(0, dtype=torch.uint8, device=tensor.untyped_storage().device)
        start = int(tensor.storage_offset()) * size if self.elements else 0
        return flat.set_(tensor.untyped_storage(), start, (self.elements * size,), (1,))

    @cached_property
    def owned(self) -> Tensor | None:
        """For a view with gaps, 1 for each element that is its own."""
        if self.has_shrunk or (self.hole is None and not self._has_gaps):
            return None
        owned = torch.zeros(self.elements, dtype=torch.uint8, device=self.tensor.device)
        owned.as_strided(self.tensor.shape, self.tensor.stride()).fill_(1)
        if self.hole is not None:
            owned[self.hole] = 0
        return owned

    @property
    def _has_gaps(self) -> bool:
        reach = 1
        for stride, size in sorted(zip(self.tensor.stride(), self.tensor.shape, strict=True)):
            if size > 1 and stride > reach and self.elements:
                return True
            reach += (size - 1) * stride
        return False


def extents_of(arguments: dict[str, Any], constants: dict[str, Any]) -> list[Extent]:
    tensors = [pair for pair in tensors_among(arguments).items() if pair[0] not in constants]
    return [
        Extent(name, tensor, tag, None if arguments[name] is tensor else arguments[name])
        for tag, (name, tensor) in enumerate(tensors[:MOST_ARGUMENTS], 1)
    ]


@dataclass
class Violation:
    site: Site
    pointer: int  # with its tag
    program_id: list[int]
    cut_the_launch_short: bool = False


@dataclass
class Clash:
    """A store to an element whose value depends on the order of the programs."""

    site: Site
    program_id: list[int]
    argument: str
    element: int
    # The write that replaces it when programs run in order. Only the interpreter knows.
    other_site: Site | None = None
    other_program_id: list[int] = field(default_factory=list)


@dataclass
class Sightings:
    """What a guard saw beside violations."""

    unfollowed: set[Site] = field(default_factory=set)  # pointers with no tag
    unpadded: set[Site] = field(default_factory=set)  # masked loads without `other=`
    foreign: set[Site] = field(default_factory=set)  # loads of what another program stored
    clashes: dict[Site, Clash] = field(default_factory=dict)
    can_take_turns: bool = False  # on a GPU, only an experiment then shows the clashes
    # Loads that leave their argument, but that the compiler drops: by the launch's constants.
    dropped: dict[str, set[Site]] = field(default_factory=dict)

    def dropped_in(self, constants: dict[str, Any]) -> set[Site]:
        return self.dropped.setdefault(repr(constants), set())


@dataclass
class Experiment:
    """Something that a GPU is allowed to do, done on purpose."""

    poison: int = 0  # a site, or EVERY_SITE, whose masked lanes read NaN
    stale: int = 0  # a site that does not see other programs' stores
    late: int = 0  # a site, EVERY_SITE or NO_SITE, whose stores land after later programs'
