"""Names the mask, choice or branch that sets the wrong elements apart from the right ones."""

import ast
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kvet_workers.harness.hooks import operations
from kvet_workers.harness.hooks.operations import ACCESSES, Handle, Operation
from kvet_workers.harness.lines import marks
from kvet_workers.harness.lines.functions import Function
from kvet_workers.harness.lines.leads import Line, running_line
from kvet_workers.harness.lines.marks import Marks
from kvet_workers.harness.lines.reruns import Reruns

LUCKY_SHARE = 0.1  # of the elements that take a wrong path, some come out right all the same


class Turn(NamedTuple):
    line: Line
    what: str  # completes "Every wrong element ..."


def find(cases: Sequence[Reruns]) -> Turn | None:
    """The first case is wrong. The others may add right elements."""
    key = cases[0].misses[0].key
    counts = {True: Counter[Turn | None](), False: Counter[Turn | None]()}  # None counts all
    for reruns in cases:
        paths = _Paths(reruns.functions)
        tensor = reruns.tensor_of(reruns.watched(operations.watching(paths.follow)), key)
        found = paths.marks.in_memory(marks.addresses_of(tensor))
        wrong = next((m.wrong.numpy() for m in reruns.misses if m.key == key), np.False_)
        if reruns is not cases[0] and wrong.any():
            continue
        for is_wrong, count in counts.items():
            for bits, times in Counter(
                found[(found == found) & (wrong == is_wrong)].tolist()
            ).items():
                count.update(dict.fromkeys([None, *paths.marks.named(bits)], times))
        if counts[False][None]:
            break
    of_wrong, of_right = counts[True], counts[False]
    turns = [
        turn
        for turn, times in of_wrong.items()
        if turn and times == of_wrong[None] and of_right[turn] < LUCKY_SHARE * of_right[None]
    ]
    # The loads of one tile all have masked lanes together, and then none of them stands out.
    return turns[0] if len({turn.line for turn in turns}) == 1 else None


class _Paths:
    def __init__(self, functions: list[Function]) -> None:
        self.marks = Marks[Turn]()
        self._branches = dict(pair for function in functions for pair in _branches(function))

    def follow(self, operation: Operation) -> list[Handle]:
        results, line = operation.proceed(), running_line()
        branch = self.marks.bit(self._branches[line]) if line in self._branches else 0
        if operation.name == "masked_load":
            lanes, pointers = operation.lanes, operation.args[0]
            padding = self.marks.where(~lanes, Turn(line, "depends on lanes that this load masks"))
            loaded = np.where(lanes, self.marks.in_memory(pointers.data) | marks.on(pointers), 0)
            results[0].marks = loaded | padding | branch
        elif operation.name in ACCESSES:
            self.marks.store(operation, marks.on(operation.args[1]) | branch)
            skipped = Turn(line, "is masked off by this store")
            for address in operation.args[0].data[~operation.lanes].tolist():
                self.marks.memory.setdefault(address, self.marks.bit(skipped))
        else:
            for result, found in zip(results, marks.inherited(operation, results), strict=True):
                if operation.name == "select":
                    chosen = np.asarray(operation.args[0].data, bool)
                    found = found | self.marks.where(
                        chosen, Turn(line, "finds this condition true")
                    )
                    found |= self.marks.where(~chosen, Turn(line, "finds this condition false"))
                result.marks = found | branch
        return results


def _branches(function: Function) -> Iterator[tuple[Line, Turn]]:
    """For each line in a branch, the way into it. Inner ones come last."""
    for statement in function.statements:
        if isinstance(statement, ast.If):
            for body, side in ((statement.body, "true"), (statement.orelse, "false")):
                turn = Turn((function.filename, statement.lineno), f"finds this condition {side}")
                for line in range(body[0].lineno, (body[-1].end_lineno or 0) + 1) if body else ():
                    yield (function.filename, line), turn
