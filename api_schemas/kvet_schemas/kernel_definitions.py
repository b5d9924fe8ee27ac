"""Finds `@triton.jit` functions in a file's text. Repro scripts embed this: it imports no model."""

import ast
from collections.abc import Iterator


def definitions_in(text: str) -> Iterator[tuple[str, int]]:
    """Each one's name and line."""
    try:
        tree = ast.parse(text if "jit" in text else "")
    except (SyntaxError, ValueError, RecursionError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and any(map(_is_jit, node.decorator_list)):
            yield node.name, node.lineno


def _is_jit(decorator: ast.expr) -> bool:
    name = ast.unparse(decorator.func if isinstance(decorator, ast.Call) else decorator)
    return name in ("jit", "triton.jit", "gluon.jit")
