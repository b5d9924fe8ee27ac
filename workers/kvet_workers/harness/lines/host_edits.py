"""The edits of the Python code around a launch: its grid, sizes, strides and shortcuts."""

import ast
from collections.abc import Iterator

from kvet_workers.harness.lines.edits import Change, Edit
from kvet_workers.harness.lines.functions import Function
from kvet_workers.harness.lines.syntax import altered, called, is_number, like

_AXES = ("-2", "-1", "0", "1")
_MAY_KEEP_STRIDES = ("view", "reshape", "flatten")


def of(function: Function) -> Iterator[Edit]:
    if any(isinstance(node, ast.While) for node in ast.walk(function.tree)):
        return  # nothing would end a loop of the host's
    for statement, parts in function.statements.items():
        if isinstance(statement, ast.Assert | ast.Raise):
            continue
        for node in (inner for part in parts for inner in ast.walk(part)):
            for new, weight in _changes(function, node):
                yield Edit(function, statement, node, new, weight)
        is_taken = isinstance(statement, ast.If) and statement.body[0] in function.statements
        if is_taken and any(isinstance(node, ast.Compare) for node in ast.walk(parts[0])):
            yield Edit(function, statement, parts[0], like("False"), 1)


def lifts_the_cap_of(edit: Edit, names: set[str]) -> bool:
    """As of `BLOCK` in `BLOCK = min(N, 4096)`, which may be a keyword argument."""
    parent = edit.function.parents[edit.old]
    if isinstance(parent, ast.Assign):
        return called(edit.old) == "min" and ast.unparse(parent.targets[0]) in names
    return called(edit.old) == "min" and isinstance(parent, ast.keyword) and parent.arg in names


def _changes(function: Function, node: ast.AST) -> Iterator[Change]:
    if isinstance(node, ast.BinOp):
        if isinstance(node.op, ast.FloorDiv) and not ast.unparse(node.left).endswith("- 1"):
            yield like("({0} + {1} - 1) // {1}", node.left, node.right), 3
        elif isinstance(node.op, ast.Add | ast.Sub) and ast.unparse(node.right) == "1":
            yield node.left, 2
    elif isinstance(node, ast.Subscript) and getattr(node.value, "attr", "") == "shape":
        if is_number(node.slice) and not isinstance(node.slice, ast.Slice):
            yield from ((altered(node, slice=axis), 0.4) for axis in _other_axes(node.slice))
    elif isinstance(node, ast.Attribute) and node.attr == "requires_grad":
        # A copy that is made inside an autograd.Function's forward never requires one.
        if isinstance(node.ctx, ast.Load) and ast.unparse(node.value) in function.assigned:
            yield like("True"), 3
    elif isinstance(node, ast.Call):
        yield from _of_call(function, node)
    elif isinstance(node, ast.Name) and isinstance(call := function.parents[node], ast.Call):
        given = function.variables.get(node.id)
        if given and given.kind == "strided tensor":
            # Each function that hands the tensor on could do it, but only a launch must.
            yield (
                like("{}.contiguous()", node),
                1.8 if isinstance(call.func, ast.Subscript) else 0.9,
            )


def _of_call(function: Function, node: ast.Call) -> Iterator[Change]:
    name = called(node)
    if name in _MAY_KEEP_STRIDES and _is_kept_strided(function, node):
        # A copy at the launch comes too late if strides, or a result's layout, are taken from it.
        yield like("{}.contiguous()", node), 0.9
    elif name in ("min", "max") and isinstance(node.func, ast.Name) and len(node.args) == 2:
        yield from ((arg, 2 if name == "min" else 0.5) for arg in node.args if not is_number(arg))
    elif name in ("stride", "size") and isinstance(node.func, ast.Attribute) and node.args:
        for axis in _other_axes(node.args[0]):
            yield altered(node, args=[axis]), 3 if name == "stride" else 0.4
        for other, variable in function.variables.items() if name == "stride" else ():
            if variable.kind in ("tensor", "strided tensor") and other != ast.unparse(
                node.func.value
            ):
                yield altered(node, func=altered(node.func, value=like(other))), 0.5


def _is_kept_strided(function: Function, node: ast.Call) -> bool:
    statement = function.parents[node]
    names = map(ast.unparse, statement.targets) if isinstance(statement, ast.Assign) else ()
    kept = filter(None, map(function.variables.get, names))
    return any(variable.kind == "strided tensor" for variable in kept)


def _other_axes(axis: ast.expr) -> Iterator[ast.expr]:
    return (like(other) for other in _AXES if other != ast.unparse(axis))
