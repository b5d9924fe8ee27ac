"""Reads and builds small pieces of Python."""

import ast
import copy
from typing import Any


def like(template: str, *parts: ast.AST) -> ast.expr:
    text = template.format(*(f"({ast.unparse(part)})" for part in parts))
    made = ast.parse(text, mode="eval").body
    for node in ast.walk(made):  # so that they take the place of the node that they replace
        for position in node._attributes:
            delattr(node, position)
    return made


def altered(node: Any, **fields: Any) -> Any:
    twin = copy.copy(node)
    vars(twin).update(fields)
    return twin


def argument(call: ast.Call, at: int, keyword: str) -> ast.expr | None:
    named = (each.value for each in call.keywords if each.arg == keyword)
    return call.args[at] if at < len(call.args) else next(named, None)


def with_argument(call: ast.Call, at: int, keyword: str, value: ast.expr) -> Any:
    if at < len(call.args):
        return altered(call, args=[*call.args[:at], value, *call.args[at + 1 :]])
    others = [each for each in call.keywords if each.arg != keyword]
    return altered(call, keywords=[*others, ast.keyword(keyword, value)])


def called(node: ast.AST) -> str:
    function = node.func if isinstance(node, ast.Call) else None
    return str(getattr(function, "attr", getattr(function, "id", "")))


def mentioned(node: ast.AST) -> set[str]:
    return {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}


def is_number(node: ast.AST) -> bool:
    constants = [each.value for each in ast.walk(node) if isinstance(each, ast.Constant)]
    return mentioned(node) <= {"float"} and None not in constants


def shown(node: ast.AST) -> str:
    text = ast.unparse(ast.fix_missing_locations(copy.deepcopy(node)))
    return text if len(text) <= 160 else f"{text[:80]} ... {text[-75:]}"
