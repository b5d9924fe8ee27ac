"""Finds the local files that an entry needs, by reading their imports. None of them is run."""

import ast
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from kvet_schemas import limits
from kvet_schemas.trees import SourceError, Tree, normal, read_text

# Files that a string may name, for kernels that are compiled when they load.
_DATA = re.compile(r"[\w./-]+\.(cu|cuh|cpp|cc|h|hpp|json|toml|ya?ml|txt)")


@dataclass
class Bundle:
    files: dict[str, str]
    entries: list[str]  # as given, but with paths as in `files`
    root: PurePath  # the folder that those paths start from


def collect(
    tree: Tree, entries: Sequence[str], base: PurePath, extra: Sequence[PurePath] = ()
) -> Bundle:
    """Paths in `entries` are relative to `base`. So are those sent, if they all lie below it."""
    located = [_locate(tree, entry, base) for entry in entries]
    texts: dict[PurePath, str] = {}
    starts = [path for path, _ in located if path]
    searched = [*(folder for start in starts for folder in (_top(tree, start), start.parent)), base]
    waiting = [*starts, *extra]
    while waiting:
        path = normal(waiting.pop())
        if path not in texts:
            if len(texts) >= limits.FILES:
                raise SourceError(f"the entry needs more than the limit of {limits.FILES} files")
            texts[path] = read_text(tree, path)
            waiting += _needs(tree, path, texts[path], searched) if path.suffix == ".py" else []
    folders = [_top(tree, path) for path in texts]
    inside = all(folder.is_relative_to(base) for folder in folders)
    root = base if inside else PurePath(os.path.commonpath(folders))
    return Bundle(
        {path.relative_to(root).as_posix(): text for path, text in sorted(texts.items())},
        [f"{path.relative_to(root).as_posix()}:{name}" if path else name for path, name in located],
        root,
    )


def _locate(tree: Tree, entry: str, base: PurePath) -> tuple[PurePath | None, str]:
    """A local file and the name in it; or None and the entry, if it is an installed module's."""
    where, _, name = entry.strip().replace("::", ":").rpartition(":")
    if not where or not name:
        file = where or name
        choices = _choices(tree, base / file)
        raise SourceError(f"{entry!r} names no function; write {file}:NAME{choices}")
    where = where.strip().replace("\\", "/")
    if not where.lower().endswith(".py") and "/" not in where:
        local = _module_files(tree, base, where.split("."))
        return (local[-1], name) if local else (None, f"{where}:{name}")
    path = normal(base / where)
    if not tree.is_file(path):
        raise SourceError(f"there is no file {path}")
    return path, name


def _choices(tree: Tree, path: PurePath) -> str:
    body = parse(read_text(tree, path)).body if tree.is_file(path) else []
    defined = [node for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    names = [n.name for n in defined if "jit" not in "".join(map(ast.unparse, n.decorator_list))]
    public = [name for name in names if not name.startswith("_")]
    return f", with one of {', '.join(public)}" if public else ""


def _top(tree: Tree, path: PurePath) -> PurePath:
    """The folder from which a file's package is imported."""
    folder = path.parent
    while tree.is_file(folder / "__init__.py") and folder != folder.parent:
        folder = folder.parent
    return folder


def parse(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])  # the lab reports it, with its line


def _needs(
    tree: Tree, path: PurePath, text: str, searched: Sequence[PurePath]
) -> Iterator[PurePath]:
    packages = path.parents[: len(path.relative_to(_top(tree, path)).parts) - 1]
    yield from (folder / "__init__.py" for folder in packages)
    for node in ast.walk(parse(text)):
        folders, modules = searched, []
        if isinstance(node, ast.Import):
            modules = [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            stem = node.module.split(".") if node.module else []
            modules = [stem, *([*stem, alias.name] for alias in node.names)]
            folders = path.parents[node.level - 1 : node.level] if node.level else searched
        elif isinstance(node, ast.Constant) and _DATA.fullmatch(str(node.value)):
            data = normal(path.parent / str(node.value))
            if data.is_relative_to(_top(tree, path)) and tree.is_file(data):
                yield data
        for parts in filter(None, modules):
            if folders is not searched or parts[0] not in sys.builtin_module_names:
                yield from next(filter(None, (_module_files(tree, f, parts) for f in folders)), [])


def _module_files(tree: Tree, folder: PurePath, parts: Sequence[str]) -> list[PurePath]:
    """The module's file, after the `__init__.py` of each package on the way to it."""
    if not all(part.isidentifier() for part in parts):
        return []
    stem = folder.joinpath(*parts)
    own = next(
        (p for p in (stem / "__init__.py", stem.with_suffix(".py")) if tree.is_file(p)), None
    )
    packages = (folder.joinpath(*parts[:end], "__init__.py") for end in range(1, len(parts)))
    return [*filter(tree.is_file, packages), own] if own else []
