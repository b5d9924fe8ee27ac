"""Small faulty edits of a kernel's source."""

import ast
import itertools
import random
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

KINDS = ("mask", "comparison", "stride", "axis", "cast", "off_by_one")
_OTHER_COMPARISON = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}
_ALONG_AN_AXIS = {"sum", "max", "min", "cumsum", "program_id", "num_programs"}
_TURNED = {"(:, None)": "None, :", "(None, :)": ":, None"}
_MASKED = {"load": 1, "store": 2, "atomic_add": 2}  # the number of arguments before the mask

Changes = Iterator[tuple[str, ast.expr, str]]  # the kind, what is replaced, and with what


@dataclass(frozen=True)
class Edit:
    kind: str
    file: str
    start: tuple[int, int]  # a line, and a column in bytes
    end: tuple[int, int]
    old: str
    new: str
    lines: list[int]  # of the statement, or of a block's header

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.start[0]}:{self.start[1]}:{self.kind}"

    def applied(self, source: str) -> str:
        """Every other line keeps its number."""
        lines = source.encode().splitlines(keepends=True)
        (first, left), (last, right) = self.start, self.end
        new = "({}{})".format(self.new, "\n" * (last - first)).encode()
        lines[first - 1 : last] = [lines[first - 1][:left] + new + lines[last - 1][right:]]
        return b"".join(lines).decode()


def edits_of(file: str, source: str, lines_run: Collection[int]) -> Iterator[Edit]:
    for function in ast.walk(ast.parse(source)):
        if not isinstance(function, ast.FunctionDef):
            continue
        factors = _factors(function)
        for statement in ast.walk(function):
            parts = _own_expressions(statement)
            if not parts:
                continue
            lines = [*range(statement.lineno, parts[0].end_lineno + 1)]
            if not any(line in lines_run for line in lines):
                continue
            for node, parent in (pair for part in parts for pair in _walk(part, statement)):
                for kind, old, new in _changes(node, parent, factors):
                    start, end = (old.lineno, old.col_offset), (old.end_lineno, old.end_col_offset)
                    yield Edit(kind, file, start, end, ast.unparse(old), new, lines)


def in_order(edits: Collection[Edit], seed: str) -> list[Edit]:
    """The kinds take turns. An edit's rank does not depend on which others there are."""

    def rank(*what: object) -> float:
        return random.Random(f"{seed} {what}").random()

    # Of several edits of one kind at one place, only one is made.
    one_each = {str(edit): edit for edit in sorted(edits, key=lambda e: rank(str(e), e.new))}
    ranked = [one_each[name] for name in sorted(one_each, key=rank)]
    queues = [[edit for edit in ranked if edit.kind == kind] for kind in sorted(KINDS, key=rank)]
    return [edit for turn in itertools.zip_longest(*queues) for edit in turn if edit]


def _own_expressions(statement: ast.AST) -> list[ast.expr]:
    match statement:
        case ast.For(iter=part) | ast.If(test=part) | ast.While(test=part):
            return [part]
        case ast.Assign() | ast.AugAssign() | ast.AnnAssign() | ast.Expr() | ast.Return():
            return [statement.value] if statement.value else []
    return []


def _walk(node: ast.AST, parent: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
    """But for assertions, and the arms of `a if b else c`, of which one may never run."""
    if _called(node) in ("static_assert", "device_assert", "assume"):
        return
    yield node, parent
    for child in [node.test] if isinstance(node, ast.IfExp) else ast.iter_child_nodes(node):
        yield from _walk(child, node)


def _changes(node: ast.AST, parent: ast.AST, factors: list[str]) -> Changes:
    yield from _masks(node)
    yield from _comparisons(node)
    yield from _strides(node, parent, factors)
    yield from _axes(node)
    yield from _casts(node, parent)
    yield from _off_by_one(node)


def _masks(node: ast.AST) -> Changes:
    if before := _MASKED.get(_called(node)):
        kept = [k for k in node.keywords if k.arg not in ("mask", "other", "boundary_check")]
        bare = ast.Call(node.func, node.args[:before], kept)
        if (new := ast.unparse(bare)) != ast.unparse(node):
            yield "mask", node, new
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd):
        if not isinstance(node.right, ast.Constant):
            yield from (("mask", node, ast.unparse(side)) for side in (node.left, node.right))
    elif _called(node) == "where" and len(node.args) == 3:
        yield "mask", node, ast.unparse(node.args[1])


def _comparisons(node: ast.AST) -> Changes:
    if isinstance(node, ast.Compare) and type(node.ops[0]) in _OTHER_COMPARISON:
        other = [_OTHER_COMPARISON[type(node.ops[0])](), *node.ops[1:]]
        yield "comparison", node, ast.unparse(ast.Compare(node.left, other, node.comparators))


def _factors(function: ast.FunctionDef) -> list[str]:
    """The parameters that it multiplies by, and that are named as strides or as sizes."""
    products = [n for n in ast.walk(function) if isinstance(getattr(n, "op", None), ast.Mult)]
    names = {n.id for p in products for n in ast.iter_child_nodes(p) if isinstance(n, ast.Name)}
    parameters = [parameter.arg for parameter in function.args.args if parameter.arg in names]
    return [name for name in parameters if "stride" in name.lower() or name.isupper()]


def _strides(node: ast.AST, parent: ast.AST, factors: list[str]) -> Changes:
    """Another of its sort takes a factor's place, or it is forgotten."""
    is_factor = isinstance(getattr(parent, "op", None), ast.Mult)
    if is_factor and isinstance(node, ast.Name) and node.id in factors:
        alike = [name for name in factors if name.isupper() == node.id.isupper()]
        yield from (("stride", node, name) for name in (*alike, "1") if name != node.id)


def _axes(node: ast.AST) -> Changes:
    if _called(node) in _ALONG_AN_AXIS:
        for axis in (*node.args[-1:], *(k.value for k in node.keywords if k.arg == "axis")):
            if isinstance(axis, ast.Constant) and type(axis.value) is int:
                yield "axis", axis, "0" if axis.value else "1"
    elif isinstance(node, ast.Subscript) and ast.unparse(node.slice) in _TURNED:
        yield "axis", node, f"({ast.unparse(node.value)})[{_TURNED[ast.unparse(node.slice)]}]"


def _casts(node: ast.AST, parent: ast.AST) -> Changes:
    """A store casts anyway, and int64 matters only for tensors that are too big for a CPU."""
    if _called(node) not in ("to", "cast") or _called(parent) == "store":
        return
    is_function = ast.unparse(node.func) == "tl.cast"
    if "int64" not in ast.unparse(node.args[-1] if node.args else node):
        yield "cast", node, ast.unparse(node.args[0] if is_function else node.func.value)


def _off_by_one(node: ast.AST) -> Changes:
    def moved(number: ast.expr, sign: str) -> tuple[str, ast.expr, str]:
        return "off_by_one", number, f"({ast.unparse(number)}) {sign} 1"

    name = _called(node)
    if name in ("range", "static_range"):
        yield moved(node.args[len(node.args) > 1], "-")
        yield from [moved(node.args[0], "+")] if len(node.args) > 1 else []
    elif name in ("arange", "program_id"):
        yield moved(node, "+")
    elif name == "cdiv":
        yield "off_by_one", node, "({}) // ({})".format(*map(ast.unparse, node.args))
    elif isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Lt | ast.LtE):
        yield moved(node.comparators[0], "-")
    elif isinstance(node, ast.BinOp) and ast.unparse(node).endswith((" + 1", " - 1")):
        yield "off_by_one", node, ast.unparse(node.left)


def _called(node: ast.AST) -> str:
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "attr", None) or getattr(function, "id", "")
