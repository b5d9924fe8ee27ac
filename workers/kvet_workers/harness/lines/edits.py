"""Small changes to a function, each of which would undo a slip that people make.

A weight says how likely the change is to be the cure, beside the others. Taking away what looks
odd weighs most; adding something weighs least, for it may only make up for a slip elsewhere.
"""

import ast
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any
from unittest import mock

from kvet_workers.harness.lines.functions import Function
from kvet_workers.harness.lines.syntax import like, mentioned, shown

Change = tuple[ast.AST, float]  # what takes a node's place, and the weight


@dataclass(eq=False)
class Edit:
    function: Function
    statement: ast.stmt
    old: ast.AST
    new: ast.AST
    weight: float
    effect: Hashable = None  # edits with the same one do the same on this case
    orphan: str | None = None  # a parameter that nothing reads any more
    scalar: str | None = None  # an argument of the op that it brings into the function

    @property
    def line(self) -> int:
        return int(getattr(self.old, "lineno", self.statement.lineno))

    @contextmanager
    def applied(self, scalars: Mapping[str, Any]) -> Iterator[None]:
        """`scalars` are the op's arguments on the case that will run."""
        brought = {self.scalar: scalars.get(self.scalar)} if self.scalar else {}
        with (
            self.function.changed(self.old, self.new),
            mock.patch.dict(self.function.running.__globals__, brought)
            if brought
            else nullcontext(),
        ):
            yield

    def __str__(self) -> str:
        return f"`{shown(self.new)}` in place of `{shown(self.old)}`"


def heeding(function: Function, scalar: str) -> Iterator[Edit]:
    """Those that put an argument of the op in the place of a number that is worked out or fixed."""
    plain = {name for name, variable in function.variables.items() if variable.numbers}
    for statement, parts in function.statements.items():
        for node in (inner for part in parts for inner in ast.walk(part)):
            is_ratio = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div | ast.Pow)
            is_float = isinstance(node, ast.Constant) and type(node.value) is float
            if is_float or (is_ratio and mentioned(node) <= {*plain, "math", "tl"}):
                is_own = scalar in function.variables
                yield Edit(
                    function, statement, node, like(scalar), 4, scalar=None if is_own else scalar
                )
