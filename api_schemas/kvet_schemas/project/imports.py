"""Which of a file's imports must be there, for a package that is too large to send whole.

An import may be left out only where its absence is loud: in a function, where it raises, or as a
plain statement of an `__init__.py`, which the worker then leaves out and reports. One in a `try`
would quietly take the other path.
"""

import ast
import copy
from collections.abc import Iterator

Dotted = tuple[str, ...]
Attributes = dict[str, set[Dotted]]  # for `a.b.c`, ("b", "c") under "a"

_EVERY_NAME = "*"
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def on_import(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes that run when the file is imported, and the `try` statements of its functions."""
    yield node
    if isinstance(node, _FUNCTIONS):
        for inner in ast.walk(node):
            if isinstance(inner, ast.Constant | ast.Try):
                yield from ast.walk(inner)
    elif isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
        for statement in node.orelse:
            yield from on_import(statement)
    else:
        for child in ast.iter_child_nodes(node):
            yield from on_import(child)


def for_name(package: ast.Module, name: str | None, is_module: bool) -> Iterator[ast.AST]:
    """As `on_import`, for an `__init__.py` that is asked for `name`, or only passed through."""
    plain = [s for s in package.body if isinstance(s, ast.Import | ast.ImportFrom)]
    others = [statement for statement in package.body if statement not in plain]
    wanted = {name}  # and what the package's own code uses, but not what it only passes on
    for statement in others:
        yield from on_import(statement)
        wanted |= {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
    if name and not is_module and name not in _defined(package):
        wanted.add(_EVERY_NAME)
    for statement in plain:
        part = copy.copy(statement)
        part.names = [a for a in statement.names if name == _EVERY_NAME or _bound(a) in wanted]
        yield part


def attributes(file: ast.Module) -> Attributes:
    found: Attributes = {}
    for node in ast.walk(file):
        rest: Dotted = ()
        while isinstance(node, ast.Attribute):
            rest, node = (node.attr, *rest), node.value
        if rest and isinstance(node, ast.Name):
            found.setdefault(node.id, set()).add(rest)
    return found


def dotted_names(statement: ast.Import | ast.ImportFrom, taken: Attributes) -> set[Dotted]:
    """What an import reaches, with the attributes that its file goes on to take from it."""
    stem = (statement.module or "").split(".") if isinstance(statement, ast.ImportFrom) else []
    found = set()
    for alias in statement.names:
        parts = (*filter(None, stem), *alias.name.split("."))
        bound = parts[:1] if isinstance(statement, ast.Import) and not alias.asname else parts
        found |= {parts, *((*bound, *rest) for rest in taken.get(_bound(alias), ()))}
    return found


def _bound(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _defined(node: ast.AST) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.alias):
        return {_bound(node)}
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return {node.id}
    return {name for child in ast.iter_child_nodes(node) for name in _defined(child)}
