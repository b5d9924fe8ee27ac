"""Imports the function or class that an entry names."""

import difflib
import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from kvet_workers.harness import places
from kvet_workers.harness.candidate import packages
from kvet_workers.harness.faults import Fault


def load(root: Path | None, entry: str) -> Any:
    where, _, name = entry.rpartition(":")
    try:
        is_file = root and where.endswith(".py")
        module = _import_file(root, where) if root and is_file else _import(root, where)
        return _member(module, where, name)
    except Fault:
        raise
    except (Exception, SystemExit) as error:
        raise _does_not_load(where, packages.cause_of(error)) from error


def _member(found: Any, where: str, name: str) -> Any:
    for part in name.split("."):
        if not hasattr(found, part):
            names = [n for n in dir(found) if callable(getattr(found, n, None)) and "__" not in n]
            raise Fault("bad_candidate", f"{where} has no `{name}`", hint=did_you_mean(part, names))
        found = getattr(found, part)
    return found


def _import(root: Path | None, module: str) -> ModuleType:
    if root:
        _search(root)
    return importlib.import_module(module)


def _import_file(root: Path, file: str) -> ModuleType:
    """As `python file` would, and also as a member of its package, so relative imports work."""
    path = root / file
    top = path.parent
    while top != root and (top / "__init__.py").exists():
        top = top.parent
    for folder in (root, top):
        _search(folder)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    if top == path.parent and "from ." in path.read_text(encoding="utf-8", errors="replace"):
        top = root  # a package without __init__.py
    parts = path.relative_to(top).with_suffix("").parts
    name = ".".join(parts[:-1] if parts[-1] == "__init__" else parts)
    if len(parts) > 1 and parts[0] not in sys.stdlib_module_names:
        return importlib.import_module(name)
    if (taken := sys.modules.get(name)) and getattr(taken, "__file__", None) == str(path):
        return taken
    # A file such as `random.py` must not stand in for the module of that name.
    name = f"candidate_{path.stem}" if taken or not name.isidentifier() else name
    name = "".join(letter if letter.isalnum() else "_" for letter in name)
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _search(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
        importlib.invalidate_caches()


def _does_not_load(where: str, error: BaseException) -> Fault:
    frames = [(f.filename, f.lineno or 0) for f in traceback.extract_tb(error.__traceback__)]
    cause, hint = f"{type(error).__name__}: {error}", None
    if isinstance(error, SyntaxError):
        frames.append((error.filename or "", error.lineno or 0))
        cause = f"{type(error).__name__}: {error.msg}"
    elif isinstance(error, ModuleNotFoundError):
        hint = how_to_provide(error)
    message = f"{where} does not load: {cause}"
    return Fault("bad_candidate", message, location=places.innermost(frames), hint=hint)


def how_to_provide(missing: ModuleNotFoundError) -> str:
    return f"Send `{missing.name}` with the candidate, or install it where the worker runs."


def did_you_mean(name: str, names: list[str]) -> str | None:
    close = difflib.get_close_matches(name, names, n=1, cutoff=0.5)
    return f"Did you mean `{close[0]}`?" if close else None
