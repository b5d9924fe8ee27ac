"""The order of the queue: owners take turns, however many jobs each has sent."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

from kvet_schemas.names import PriorityName

PRIORITIES: tuple[PriorityName, ...] = get_args(PriorityName)
LOW = PRIORITIES.index("low")


class Line(NamedTuple):
    """One owner's queued jobs of one priority, in batches or not."""

    owner: str
    priority: int
    in_batch: bool
    length: int
    first: int  # the number of its oldest job
    running: int  # jobs of this owner
    served_at: float  # when a job of this owner last started

    @property
    def key(self) -> tuple[str, int, bool]:
        return self.owner, self.priority, self.in_batch


def in_turn(lines: Sequence[Line]) -> list[Line]:
    """`high` passes only its owner's jobs, or everyone would send it. `low` yields to all.

    An owner's batches yield to that owner's single jobs, for which someone is likely to wait.
    """
    oldest: dict[str, int] = {}
    for line in lines:
        oldest[line.owner] = min(line.first, oldest.get(line.owner, line.first))
    return sorted(
        lines,
        key=lambda line: (
            line.priority == LOW,
            line.running,
            line.served_at,
            oldest[line.owner],
            -line.priority,
            line.in_batch,
        ),
    )


def place(owner: str, priority: int, in_batch: bool, older: int, lines: Sequence[Line]) -> int:
    """Counted from 1, for a job that has `older` jobs before it in its own line."""
    is_low = priority == LOW
    ahead = sum(line.length for line in lines if is_low and line.priority != LOW)
    lengths: dict[str, int] = {}
    rounds = older
    for line in in_turn([line for line in lines if (line.priority == LOW) == is_low]):
        lengths[line.owner] = lengths.get(line.owner, 0) + line.length
        if line.owner == owner and (-line.priority, line.in_batch) < (-priority, in_batch):
            rounds += line.length
    turns = rounds + 1  # of an owner who comes earlier in each round
    for other, length in lengths.items():
        if other == owner:
            turns = rounds
        ahead += min(length, turns)
    return ahead + 1
