"""What the GPU's guard and the interpreter's share."""

import zlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from kvet_schemas.layouts import span
from kvet_workers.harness import places

TAG_SHIFT = 56
ADDRESS_BITS = (1 << TAG_SHIFT) - 1
MOST_ARGUMENTS = 126
OPERATIONS = ("load", "store", "atomic")
EVERY_SITE = -1


class Site(int):
    """An access in the source, as a number that can be compiled into a cached kernel."""

    @classmethod
    def of(cls, filename: str, line: int, operation: str) -> "Site":
        return cls(_file_code(filename) << 24 | line << 2 | OPERATIONS.index(operation))

    @property
    def operation(self) -> str:
        return OPERATIONS[self & 3]

    @property
    def filename(self) -> str | None:
        return next((f for f in places.candidate_files() if _file_code(f) == self >> 24), None)

    @property
    def line(self) -> int:
        return self >> 2 & (2**22 - 1)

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

    @cached_property
    def elements(self) -> int:
        return span(self.tensor.shape, self.tensor.stride())

    @cached_property
    def owned(self) -> Tensor | None:
        """For a view with gaps, 1 for each element that is its own."""
        reach = 1
        for stride, size in sorted(zip(self.tensor.stride(), self.tensor.shape, strict=True)):
            if size > 1 and stride > reach and self.elements:
                owned = torch.zeros(self.elements, dtype=torch.uint8, device=self.tensor.device)
                owned.as_strided(self.tensor.shape, self.tensor.stride()).fill_(1)
                return owned
            reach += (size - 1) * stride
        return None


def extents_of(arguments: dict[str, Any], constants: dict[str, Any]) -> list[Extent]:
    tensors = [
        (name, value)
        for name, value in arguments.items()
        if isinstance(value, Tensor) and name not in constants
    ]
    return [Extent(*pair, tag) for tag, pair in enumerate(tensors[:MOST_ARGUMENTS], 1)]


@dataclass
class Violation:
    site: Site
    pointer: int  # with its tag
    program_id: list[int]


@dataclass
class Sightings:
    """What a guard saw beside violations."""

    unfollowed: set[Site] = field(default_factory=set)  # pointers with no tag
    unpadded: set[Site] = field(default_factory=set)  # masked loads without `other=`
    foreign: set[Site] = field(default_factory=set)  # loads of what another program stored
    # Loads that leave their argument, but that the compiler drops: by the launch's constants.
    dropped: dict[str, set[Site]] = field(default_factory=dict)

    def dropped_in(self, constants: dict[str, Any]) -> set[Site]:
        return self.dropped.setdefault(repr(constants), set())


@dataclass
class Experiment:
    """Something that a GPU is allowed to do, done on purpose."""

    poison: int = 0  # a site, or EVERY_SITE, whose masked lanes read NaN
    stale: int = 0  # a site that does not see other programs' stores
