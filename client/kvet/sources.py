"""Finds the local files that an entry needs, by reading their imports. None of them is run."""

import ast
import codecs
import io
import os
import re
import sys
import tokenize
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kvet_schemas import limits

# Files that a string may name, for kernels that are compiled when they load.
_DATA = re.compile(r"[\w./-]+\.(cu|cuh|cpp|cc|h|hpp|json|toml|ya?ml|txt)")


class SourceError(Exception):
    pass


@dataclass
class Bundle:
    files: dict[str, str]
    entries: list[str]  # as given, but with paths as in `files`


def collect(entries: Sequence[str], base: Path | None = None, extra: Sequence[Path] = ()) -> Bundle:
    """Paths in `entries` are relative to `base`. So are those sent, if they all lie below it."""
    base = (base or Path.cwd()).absolute()
    located = [_locate(entry, base) for entry in entries]
    texts: dict[Path, str] = {}
    starts = [path for path, _ in located if path]
    searched = [*(folder for start in starts for folder in (_top(start), start.parent)), base]
    waiting = [*starts, *extra]
    while waiting:
        path = _normal(waiting.pop())
        if path not in texts:
            if len(texts) >= limits.FILES:
                raise SourceError(f"the entry needs more than the limit of {limits.FILES} files")
            texts[path] = read_text(path)
            waiting += _needs(path, texts[path], searched) if path.suffix == ".py" else []
    folders = [_top(path) for path in texts]
    inside = all(folder.is_relative_to(base) for folder in folders)
    root = base if inside else Path(os.path.commonpath(folders))
    return Bundle(
        {path.relative_to(root).as_posix(): text for path, text in sorted(texts.items())},
        [f"{path.relative_to(root).as_posix()}:{name}" if path else name for path, name in located],
    )


def read_text(path: Path) -> str:
    """In whichever encoding an editor is likely to have saved it."""
    try:
        if path.stat().st_size > limits.SOURCE_BYTES:
            raise SourceError(f"{path} is past the limit of {limits.SOURCE_BYTES:,} bytes")
        data = path.read_bytes()
    except OSError as error:
        raise SourceError(f"cannot read {path}: {error.strerror}") from None
    try:
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            text = data.decode("utf-16")
        else:
            text = data.decode(tokenize.detect_encoding(io.BytesIO(data).readline)[0])
    except (SyntaxError, UnicodeDecodeError):
        raise SourceError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    # It is sent as UTF-8, so a declaration of another encoding would be a lie.
    text = re.sub(r"\A((?:.*\n)?[ \t]*#.*coding[:=][ \t]*)[-\w.]+", r"\1utf-8", text)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _locate(entry: str, base: Path) -> tuple[Path | None, str]:
    """A local file and the name in it; or None and the entry, if it is an installed module's."""
    where, _, name = entry.strip().replace("::", ":").rpartition(":")
    if not where or not name:
        file = where or name
        raise SourceError(f"{entry!r} names no function; write {file}:NAME{_choices(base / file)}")
    where = where.strip().replace("\\", "/")
    if not where.lower().endswith(".py") and "/" not in where:
        local = _module_files(base, where.split("."))
        return (local[-1], name) if local else (None, f"{where}:{name}")
    path = _normal(base / Path(where).expanduser())
    if not path.is_file():
        raise SourceError(f"there is no file {path}")
    return path, name


def _choices(path: Path) -> str:
    body = parse(read_text(path)).body if path.is_file() else []
    defined = [node for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    names = [n.name for n in defined if "jit" not in "".join(map(ast.unparse, n.decorator_list))]
    public = [name for name in names if not name.startswith("_")]
    return f", with one of {', '.join(public)}" if public else ""


def _normal(path: Path) -> Path:
    return Path(os.path.normpath(path))


def _top(path: Path) -> Path:
    """The folder from which a file's package is imported."""
    folder = path.parent
    while (folder / "__init__.py").is_file() and folder != folder.parent:
        folder = folder.parent
    return folder


def parse(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):  # the lab reports it, with its line
        return ast.Module([], [])


def _needs(path: Path, text: str, searched: Sequence[Path]) -> Iterator[Path]:
    packages = path.parents[: len(path.relative_to(_top(path)).parts) - 1]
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
            data = _normal(path.parent / str(node.value))
            if data.is_relative_to(_top(path)) and data.is_file():
                yield data
        for parts in filter(None, modules):
            if folders is not searched or parts[0] not in sys.builtin_module_names:
                yield from next(filter(None, (_module_files(f, parts) for f in folders)), [])


def _module_files(folder: Path, parts: Sequence[str]) -> list[Path]:
    """The module's file, after the `__init__.py` of each package on the way to it."""
    if not all(part.isidentifier() for part in parts):
        return []
    stem = folder.joinpath(*parts)
    own = next((p for p in (stem / "__init__.py", stem.with_suffix(".py")) if p.is_file()), None)
    packages = (folder.joinpath(*parts[:end], "__init__.py") for end in range(1, len(parts)))
    return [*filter(Path.is_file, packages), own] if own else []
