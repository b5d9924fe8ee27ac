"""The edits of a Triton function."""

import ast
import difflib
from collections.abc import Iterator
from functools import cache

from kvet_workers.harness.lines.edits import Change, Edit
from kvet_workers.harness.lines.functions import Function, Kind, Variable
from kvet_workers.harness.lines.syntax import (
    altered,
    argument,
    called,
    is_number,
    like,
    mentioned,
    with_argument,
)

_COMPARISONS: dict[type, list[tuple[type, float]]] = {
    ast.LtE: [(ast.Lt, 12), (ast.GtE, 0.5)],
    ast.Lt: [(ast.LtE, 4), (ast.Gt, 0.5), (ast.GtE, 0.3)],
    ast.GtE: [(ast.Gt, 6), (ast.LtE, 0.5), (ast.Lt, 0.3)],
    ast.Gt: [(ast.GtE, 6), (ast.Lt, 0.5)],
    ast.Eq: [(ast.NotEq, 1)],
    ast.NotEq: [(ast.Eq, 1)],
}
_OPERATORS: dict[type, type] = {ast.Add: ast.Sub, ast.Mult: ast.Div, ast.FloorDiv: ast.Mod}
_OPERATORS |= {ast.BitAnd: ast.BitOr}
_OPERATORS |= {second: first for first, second in _OPERATORS.items()}
_TWINS = {"max": "min", "maximum": "minimum", "exp": "exp2", "log": "log2", "sqrt": "rsqrt"}
_TWINS |= {"sin": "cos", "floor": "ceil", "argmax": "argmin"}
_TWINS |= {second: first for first, second in _TWINS.items()}
_ALONG_AN_AXIS = {"sum", "max", "min", "argmax", "argmin", "cumsum", "cumprod", "reduce", "flip"}
_OF_THE_GRID = {"program_id", "num_programs"}
_LOOPS = {"range", "static_range"}
_FILLERS = {"0.0": 4, "float('-inf')": 4, "1.0": 0.5, "float('inf')": 0.5}
_HINTS = {"static_assert", "device_assert", "assume", "static_print", "device_print"}


def of(function: Function) -> Iterator[Edit]:
    for statement, parts in function.statements.items():
        if isinstance(statement, ast.Expr) and called(statement.value) in _HINTS:
            continue
        scope = _Scope(function, statement)
        for node in (statement, *(inner for part in parts for inner in ast.walk(part))):
            for new, weight in scope.changes(node):
                yield Edit(function, statement, node, new, weight)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                yield from scope.other_names(node)
            elif isinstance(node, ast.Constant) and type(node.value) is int:
                yield from scope.sizes_for(node)


def widenings(function: Function) -> Iterator[Edit]:
    """Those that keep a loaded or copied value, or a sum, in float32. Later lines come first."""
    for statement, parts in reversed(function.statements.items()):
        for node in (inner for part in parts for inner in ast.walk(part)):
            parent = function.parents[node]
            is_copy = isinstance(node, ast.Name) and isinstance(parent, ast.Assign)
            is_cast = called(function.parents[parent]) in ("to", "cast")
            if (is_copy and not _is_store(node)) or (called(node) == "load" and not is_cast):
                yield Edit(function, statement, node, like("{}.to(tl.float32)", node), 8)
            elif isinstance(node, ast.Call) and called(node) in ("zeros", "full"):
                at = 1 if called(node) == "zeros" else 2
                if "float32" not in ast.unparse(argument(node, at, "dtype") or node):
                    wide = with_argument(node, at, "dtype", like("tl.float32"))
                    yield Edit(function, statement, node, wide, 8)


class _Scope:
    """The changes of one statement, which may use the names that are known there."""

    def __init__(self, function: Function, statement: ast.stmt) -> None:
        self._function, self._statement = function, statement
        self._known = {
            name: variable
            for name, variable in function.variables.items()
            if name in function.parameters or function.assigned.get(name, 2**31) < statement.lineno
        }

    def changes(self, node: ast.AST) -> Iterator[Change]:
        if isinstance(node, ast.Compare) and len(node.ops) == 1:
            for other, weight in _COMPARISONS.get(type(node.ops[0]), []):
                yield altered(node, ops=[other()]), weight
        elif isinstance(node, ast.BinOp):
            yield from self._of_arithmetic(node)
        elif isinstance(node, ast.BoolOp):
            yield from ((value, 0.5) for value in node.values)
        elif isinstance(node, ast.UnaryOp):
            yield node.operand, 0.5
        elif isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Tuple):
            if ast.unparse(node).endswith(("[:, None]", "[None, :]")):
                yield altered(node, slice=altered(node.slice, elts=node.slice.elts[::-1])), 2
        elif isinstance(node, ast.Call):
            yield from self._of_call(node)
        elif isinstance(node, ast.AugAssign):
            yield ast.Assign([node.target], node.value, lineno=node.lineno), 0.5
            if other_operator := _OPERATORS.get(type(node.op)):
                yield altered(node, op=other_operator()), 1
        elif isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
            is_sum = target.id in self._known and self._kind(target) == "float"
            yield from [(ast.AugAssign(target, ast.Add(), node.value), 1)] if is_sum else []
        if isinstance(node, ast.expr):
            yield from self._of_value(node)

    def other_names(self, node: ast.Name) -> Iterator[Edit]:
        function, old = self._function, self._known.get(node.id)
        if old is None:
            return
        is_last_use = node.id in function.parameters and function.uses[node.id] == 1
        for name, new in self._known.items():
            if name == node.id or (new.kind, len(new.shape)) != (old.kind, len(old.shape)):
                continue
            numbers = self._numbers(name)
            if numbers and numbers == self._numbers(node.id):
                continue
            if (
                node.id in function.assigned
                and function.uses[node.id] == 1
                and name in function.made_from(node.id)
            ):
                continue  # this would only undo the line that assigns it
            is_unused = not function.uses[name]
            weight = 0.02 + _likeness(node.id, name) ** 3 * (0.5 if old.kind == "float" else 1)
            weight += 1.5 * ("stride" in name.lower() and "stride" in node.id.lower())
            weight *= 8 if is_unused else 0.3 if is_last_use else 1
            effect, orphan = numbers and (node, numbers), is_last_use and not is_unused
            yield Edit(
                function, self._statement, node, like(name), weight, effect or None,
                node.id if orphan else None,
            )  # fmt: skip

    def sizes_for(self, number: ast.Constant) -> Iterator[Edit]:
        """A factor may be written out where a size or a stride belongs."""
        function = self._function
        if isinstance(getattr(function.parents[number], "op", None), ast.Mult):
            for name in function.parameters:
                numbers = self._numbers(name)
                if self._is_size(name) and set(numbers) != {number.value}:
                    weight = (4 if number.value == 1 else 0.2) * (1 if function.uses[name] else 3)
                    yield Edit(
                        function, self._statement, number, like(name), weight, (number, numbers)
                    )

    def _is_size(self, name: str) -> bool:
        return bool(self._numbers(name)) and self._known[name].kind == "integer"

    def _of_arithmetic(self, node: ast.BinOp) -> Iterator[Change]:
        for kept, dropped in ((node.left, node.right), (node.right, node.left)):
            if self._kind(dropped) == "pointer" or is_number(kept):
                continue
            if kept is node.right and not isinstance(node.op, ast.Add | ast.Mult | ast.BitAnd):
                continue
            is_step = isinstance(node.op, ast.Add | ast.Sub) and ast.unparse(dropped) == "1"
            yield kept, 12 if is_step else 3 if is_number(dropped) else 0.4
        if (other := _OPERATORS.get(type(node.op))) and self._kind(node) != "pointer":
            is_index = self._kind(node) == "integer"
            if not (is_index and other is ast.Div):
                yield altered(node, op=other()), 0.5 if is_index else 1
        if isinstance(node.op, ast.FloorDiv):
            yield like("tl.cdiv({}, {})", node.left, node.right), 3
        if isinstance(node.op, ast.Sub | ast.Div):
            yield altered(node, left=node.right, right=node.left), 0.4

    def _of_call(self, node: ast.Call) -> Iterator[Change]:
        name = called(node)
        if name in _TWINS and isinstance(node.func, ast.Attribute):
            yield altered(node, func=altered(node.func, attr=_TWINS[name])), 0.7
        if name in _ALONG_AN_AXIS | _OF_THE_GRID:
            is_method = isinstance(node.func, ast.Attribute) and self._kind(node.func.value)
            at = 0 if name in _OF_THE_GRID or is_method else 1
            if axis := argument(node, at, "axis"):
                for other in sorted({"0", "1", "2"} - {ast.unparse(axis)}):
                    yield with_argument(node, at, "axis", like(other)), 2 if other == "2" else 5
        if name in ("load", "store") or name.startswith("atomic_"):
            yield from self._of_access(node, 1 if name == "load" else 2)
        elif name == "where" and len(node.args) == 3:
            yield altered(node, args=[node.args[0], node.args[2], node.args[1]]), 1
            yield node.args[1], 0.4
            if is_number(node.args[2]):
                yield from self._fillers(node, 2, "y", 0.5)
        elif name == "to" and isinstance(node.func, ast.Attribute):
            yield from [] if "tl.float32" in map(ast.unparse, node.args) else [(node.func.value, 1)]
        elif name == "cdiv" and len(node.args) == 2:
            yield like("{} // {}", *node.args), 0.5
        elif name == "trans" and node.args:
            yield node.args[0], 1
        elif name == "dot" and len(node.args) > 1:
            for at in (0, 1):
                yield with_argument(node, at, "", like("tl.trans({})", node.args[at])), 0.5

    def _of_access(self, node: ast.Call, at: int) -> Iterator[Change]:
        pointer = argument(node, 0, "pointer")
        block = self._known.get(getattr(pointer, "id", ""))
        if block and block.kind == "block pointer":
            axes = like(repr(tuple(range(len(block.shape)))))
            if ast.unparse(argument(node, 9, "boundary_check") or node) != ast.unparse(axes):
                yield with_argument(node, 9, "boundary_check", axes), 10
            return
        mask = argument(node, at, "mask")
        is_masked = mask is not None and ast.unparse(mask) != "None"
        for other, weight in self._masks(node):
            if not is_masked:
                masked = with_argument(node, at, "mask", other)
                yield masked, 10 * weight
                if at == 1:
                    yield from self._fillers(masked, 2, "other", weight, but="0.0")
            elif mask and ast.unparse(other) not in ast.unparse(mask):
                yield with_argument(node, at, "mask", like("{} & {}", mask, other)), weight
        if is_masked and at == 1:
            has_other = argument(node, 2, "other")
            yield from self._fillers(node, 2, "other", 1, but="" if has_other else "0.0")

    def _of_value(self, node: ast.expr) -> Iterator[Change]:
        """What may be missing around a whole bound, offset or value."""
        parent, kind = self._function.parents[node], self._kind(node)
        is_assigned = isinstance(parent, ast.Assign | ast.AugAssign) and node is parent.value
        is_argument = isinstance(parent, ast.Call) and node in parent.args
        is_bound = is_argument and called(parent) in _LOOPS
        is_bound |= isinstance(parent, ast.Compare) and node is not parent.left
        is_address = kind == "pointer" and (is_assigned or is_argument)
        is_factor = isinstance(node, ast.Name) and node.id in self._function.assigned
        is_factor &= isinstance(getattr(parent, "op", None), ast.Mult | ast.Sub)
        is_bound |= is_argument and called(parent) in ("min", "max", "minimum", "maximum")
        if is_address or (kind == "integer" and (is_bound or is_assigned or is_factor)):
            for step in ("{} + 1", "{} - 1"):
                yield like(step, node), 1 if is_bound else 0.6 if is_factor else 0.3
        elif isinstance(node, ast.Constant) and type(node.value) is int and not is_argument:
            yield from ((ast.Constant(node.value + step), 0.5) for step in (1, -1))
        is_term = isinstance(parent, ast.BinOp | ast.AugAssign) and isinstance(parent.op, ast.Add)
        if kind in ("integer", "float") and (is_term or is_assigned) and not _is_store(node):
            for name, variable in self._known.items():
                if not self._function.uses[name] and (variable.kind, variable.shape) == (kind, ()):
                    yield like(f"{{}} * {name}", node), 3 if is_term else 1
                    yield from [(like(f"{{}} + {name}", node), 1)] if is_assigned else []
        if kind == "mask" and (is_assigned or (is_argument and called(parent) == "where")):
            for mask, weight in self._masks(node):
                if ast.unparse(mask) not in ast.unparse(node):
                    yield like("{} & {}", node, mask), weight
        is_reduced = is_argument and called(parent) in _ALONG_AN_AXIS
        if kind == "float" and (is_reduced or is_assigned):
            for mask, weight in self._masks(node):
                for filler in ("0.0", "float('-inf')"):
                    hidden = like(f"tl.where({{}}, {{}}, {filler})", mask, node)
                    yield hidden, weight * (1 if is_reduced else 0.3)

    def _fillers(
        self, node: ast.Call, at: int, keyword: str, scale: float, but: str = ""
    ) -> Iterator[Change]:
        now = argument(node, at, keyword)
        for filler, weight in _FILLERS.items():
            if filler != but and not (now and ast.unparse(now) in (filler, filler[:-2])):
                yield with_argument(node, at, keyword, like(filler)), weight * scale

    def _masks(self, near: ast.AST) -> Iterator[tuple[ast.expr, float]]:
        """The function's masks, and those that its offsets and sizes could make."""
        function, nearby = self._function, mentioned(near)
        found = {name: 1.0 for name, each in self._known.items() if each.kind == "mask"}
        found |= {name: 3.0 for name in found if not function.uses[name]}
        for mask in _written_masks(function):
            if mentioned(mask) & function.variables.keys() <= self._known.keys():
                found.setdefault(ast.unparse(mask), 1 if mentioned(mask) & nearby else 0.5)
        sizes = [name for name in function.parameters if self._is_size(name)]
        for offset, name in self._offsets().items():
            # An offset that nothing bounds, and a size that nothing reads, are likely a pair.
            weight = (0.1 if name in nearby else 0.02) * (1 if name in function.bounded else 5)
            for size in sizes:
                if "stride" not in size.lower():
                    own = weight * (1 if function.uses[size] else 8)
                    found.setdefault(f"{offset} < {size}", own)
        return ((like(text), weight) for text, weight in found.items())

    def _offsets(self) -> dict[str, str]:
        """The blocks of integers, each in the forms in which the function has it; and its name."""
        blocks = {n for n, each in self._known.items() if each.kind == "integer" and each.shape}
        turned = {text: name for text, name in self._function.turned.items() if name in blocks}
        return {name: name for name in sorted(blocks)} | turned

    def _numbers(self, name: str) -> tuple[float, ...]:
        """Of a parameter that keeps its value."""
        is_fixed = name in self._known and name not in self._function.assigned
        return tuple(self._known[name].numbers) if is_fixed else ()

    def _kind(self, node: ast.AST) -> Kind | None:
        parent = self._function.parents.get(node)
        if isinstance(parent, ast.Assign) and node is parent.value:
            return self._kind(parent.targets[0])
        if isinstance(node, ast.Name):
            variable: Variable | None = self._function.variables.get(node.id)
            return variable.kind if variable else None
        if isinstance(node, ast.Constant):
            return "integer" if type(node.value) is int else "float" if is_number(node) else None
        if isinstance(node, ast.Compare):
            return "mask"
        if isinstance(node, ast.Subscript):
            return self._kind(node.value)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
            return "float"
        if called(node) in ("arange", "cdiv", *_OF_THE_GRID):
            return "integer"
        if called(node) in ("load", "exp", "dot"):
            return "float"
        kinds = set(map(self._kind, ast.iter_child_nodes(node)))
        order: list[Kind] = ["float", "pointer", "integer", "mask"]
        return next((kind for kind in order if kind in kinds), None)


def _written_masks(function: Function) -> Iterator[ast.expr]:
    for parts in function.statements.values():
        for node in (inner for part in parts for inner in ast.walk(part)):
            if isinstance(node, ast.Call) and called(node) in ("load", "store", "where"):
                at = {"where": 0, "load": 1, "store": 2}[called(node)]
                yield from filter(None, [argument(node, at, "mask")])


def _is_store(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


@cache
def _likeness(first: str, second: str) -> float:
    return difflib.SequenceMatcher(None, first.lower(), second.lower()).ratio()
