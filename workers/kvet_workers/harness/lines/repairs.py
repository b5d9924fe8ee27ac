"""Tries edits, the likeliest first, until one makes the results right."""

from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from kvet_workers.harness.lines.edits import Edit
from kvet_workers.harness.lines.fence import OutOfTime
from kvet_workers.harness.lines.reruns import Reruns

# After a cure, other lines get a chance: with edits that are this likely beside it, for this
# share of the time.
RIVAL_WEIGHT, RIVAL_TIME = 1 / 3, 1 / 5


@dataclass
class Cure:
    edit: Edit
    cases: int = 1  # on which it is right
    is_partial: bool = False  # another case is wrong with it, as without it
    has_rival: bool = False  # an edit of another line does as well


def search(edits: Iterable[Edit], reruns: Reruns, others: Sequence[Reruns]) -> Cure | None:
    """A tiny case is cured by chance too, so a cure is tried on `others`."""
    cures: list[Cure] = []
    effects: dict[Hashable, bool] = {}
    best: Cure | None = None
    clock, until_s = reruns.clock, reruns.clock.budget_s
    with suppress(OutOfTime):
        for edit in edits:
            if clock.spent_s > until_s:
                break
            if best and (
                edit.statement is best.edit.statement
                or edit.weight < RIVAL_WEIGHT * best.edit.weight
            ):
                continue
            if (effect := edit.effect or edit) not in effects:
                effects[effect] = reruns.is_right(edit.applied(reruns.scalars), edit.function)
            if not effects[effect]:
                continue
            cures.append(cure := Cure(edit))
            if not _confirm(cure, others):
                cures.pop()
            elif cure.is_partial or edit.orphan:
                continue
            elif best:
                best.has_rival = True
                break
            else:
                best, until_s = cure, clock.spent_s + RIVAL_TIME * clock.budget_s
    return best or max(cures, key=lambda cure: (not cure.is_partial, cure.cases), default=None)


def _confirm(cure: Cure, others: Sequence[Reruns]) -> bool:
    """False if it spoils a case that was right."""
    for other in others:
        if cure.edit.scalar and cure.edit.scalar not in other.scalars:
            continue
        if other.is_right(cure.edit.applied(other.scalars)):
            cure.cases += 1
        elif other.is_right_as_it_is:
            return False
        else:
            cure.is_partial = True
            break
    return True
