"""Arguments and results in any nesting: PyTorch's pytrees, and dataclasses beside them."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

from torch import Tensor
from torch.utils import _pytree as pytree

Path = tuple[Any, ...]  # of pytree's keys


def leaves(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    for steps, leaf in pytree.tree_flatten_with_path(tree, _is_own)[0]:
        if _is_record(leaf):
            for name, value in _fields(leaf).items():
                yield from leaves(value, (*path, *steps, pytree.GetAttrKey(name)))
        elif _is_named_tuple(leaf):  # by position, so that a plain tuple may stand for it
            yield from leaves(tuple(leaf), (*path, *steps))
        else:
            yield (*path, *steps), leaf


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """New containers, with `function` of each leaf, in the order of `leaves`."""

    def visit(leaf: Any) -> Any:
        if not _is_record(leaf):
            return function(leaf)
        record = copy.copy(leaf)
        for name, value in _fields(leaf).items():
            object.__setattr__(record, name, mapped(function, value))  # it may be frozen
        return record

    return pytree.tree_map(visit, tree, is_leaf=_is_record)


def distinct_tensors(tree: Any) -> list[Tensor]:
    return list({id(leaf): leaf for _, leaf in leaves(tree) if isinstance(leaf, Tensor)}.values())


def at(tree: Any, path: Path) -> Any:
    """Raises LookupError if `tree` has nothing there. A dict may stand for a dataclass."""
    for step in path:
        if isinstance(step, pytree.SequenceKey):
            tree = members(tree)[step.idx]
            continue
        name = step.key if isinstance(step, pytree.MappingKey) else step.name
        if isinstance(tree, Mapping):
            tree = tree[name]
        elif _is_own(tree) and hasattr(tree, str(name)):
            tree = getattr(tree, name)
        else:
            raise LookupError(name)
    return tree


def members(tree: Any) -> list[Any]:
    """Of a tuple or list; anything else has none."""
    return list(tree) if isinstance(tree, (tuple, list)) else []


def named(path: Path) -> str:
    """For a path that starts in a dict of arguments, as in `state['m'][0]`."""
    return f"{path[0].key}{pytree.keystr(path[1:])}"


def _is_own(node: Any) -> bool:
    return _is_record(node) or _is_named_tuple(node)


def _is_record(node: Any) -> bool:
    is_instance = dataclasses.is_dataclass(node) and not isinstance(node, (type, Mapping))
    return is_instance or isinstance(node, SimpleNamespace)


def _is_named_tuple(node: Any) -> bool:
    return isinstance(node, tuple) and hasattr(node, "_fields")


def _fields(record: Any) -> dict[str, Any]:
    if isinstance(record, SimpleNamespace):
        return dict(vars(record))
    return {field.name: getattr(record, field.name, None) for field in dataclasses.fields(record)}
