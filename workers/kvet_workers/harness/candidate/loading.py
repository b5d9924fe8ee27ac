"""Imports the function or class that an entry names."""

import difflib
import importlib
import importlib.util
import os
import re
import sys
import traceback
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from kvet_workers.harness import places
from kvet_workers.harness.candidate import packages
from kvet_workers.harness.faults import Fault
from kvet_workers.harness.languages.adapter import usage


def write_sources(root: Path, files: dict[str, str]) -> None:
    for name, source in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(source, encoding="utf-8")
        if sys.pycache_prefix and name.endswith(".py"):
            # Kept bytecode goes by a file's path and second, which two jobs' files may share.
            os.utime(root / name, (0, zlib.crc32(source.encode()) >> 2))


def load(root: Path | None, entry: str, names: Mapping[str, Any] = {}) -> Any:
    """`namesakes.arrange` has put the entry's folders on the path. A file starts with `names`."""
    where, _, name = entry.rpartition(":")
    with _blamed(where):
        return _member(module_of(root, where, names), where, name)


def module_of(root: Path | None, where: str, names: Mapping[str, Any] = {}) -> ModuleType:
    with _blamed(where):
        if root and where.endswith(".py"):
            return _import_file(root, where, names)
        return importlib.import_module(where)


@contextmanager
def _blamed(where: str) -> Iterator[None]:
    try:
        yield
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


def folders_of(root: Path, entry: str) -> tuple[list[Path], list[Path]]:
    """Where an entry's imports look before the installed packages, and where after them."""
    where = entry.rpartition(":")[0]
    if not where.endswith(".py"):
        return [root], []
    return [_top(root, root / where), root], [(root / where).parent]


def home_of(spec: ModuleSpec | None) -> Path | None:
    """A module's file, or a package's folder."""
    home = spec and next(iter(spec.submodule_search_locations or []), spec.origin)
    return Path(home) if home else None


def sources_in(home: Path) -> Iterable[Path]:
    return home.rglob("*.py") if home.is_dir() else [home]


def text_of(file: Path) -> str:
    return file.read_text(encoding="utf-8-sig", errors="replace")


def is_copy(sent: Path, installed: Path) -> bool:
    """Of a package, only some files may have been sent."""
    pairs = ((file, installed / file.relative_to(sent)) for file in sources_in(sent))
    return all(twin.is_file() and text_of(twin) == text_of(file) for file, twin in pairs)


def _top(root: Path, path: Path) -> Path:
    top = path.parent
    while top != root and (top / "__init__.py").exists():
        top = top.parent
    return top


def _import_file(root: Path, file: str, names: Mapping[str, Any]) -> ModuleType:
    """As `python file` would, and also as a member of its package, so relative imports work."""
    path = root / file
    top = _top(root, path)
    if top == path.parent and "from ." in text_of(path):
        top = root  # a package without __init__.py
    parts = path.relative_to(top).with_suffix("").parts
    name = ".".join(parts[:-1] if parts[-1] == "__init__" else parts)
    if len(parts) > 1 and parts[0] not in sys.stdlib_module_names:
        _require_own(top / parts[0])
        return importlib.import_module(name)
    # A file such as `random.py` must not stand in for the module of that name, nor that for it.
    if name in sys.stdlib_module_names or not name.isidentifier():
        name = re.sub(r"\W", "_", f"candidate_{path.stem}")
    while (taken := sys.modules.get(name)) and getattr(taken, "__file__", None) != str(path):
        name = f"candidate_{name}"
    return taken or _execute(name, path, names)


def _require_own(package: Path) -> None:
    """An import would quietly give the package of this name that is loaded already."""
    taken = home_of(getattr(sys.modules.get(package.name), "__spec__", None))
    if taken and taken != package and not is_copy(package, taken):
        message = f"another package named `{package.name}` is loaded already, from {taken}"
        raise Fault("bad_candidate", message, hint="Rename this one, or install it in its place.")


def _execute(name: str, path: Path, names: Mapping[str, Any]) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    vars(module).update(names)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        sys.modules.pop(name, None)
        raise
    return sys.modules[name]


def _does_not_load(where: str, error: BaseException) -> Fault:
    frames = [(f.filename, f.lineno or 0) for f in traceback.extract_tb(error.__traceback__)]
    cause, hint = f"{type(error).__name__}: {error}", None
    if isinstance(error, SyntaxError):
        frames.append((error.filename or "", error.lineno or 0))
        cause = f"{type(error).__name__}: {error.msg}"
    elif isinstance(error, ModuleNotFoundError):
        hint = how_to_provide(error)
    elif isinstance(error, FileNotFoundError):
        hint = "If it is a file of yours, name it under `files` in kvet.toml, so that it is sent."
    location = places.innermost(frames)
    if reading := usage().read(error):
        cause, location = f"{type(error).__name__}: {reading.message}", reading.location or location
    return Fault("bad_candidate", f"{where} does not load: {cause}", location=location, hint=hint)


def stopped_in_an_installed_module(fault: Fault) -> bool:
    """While that was itself being imported, and not for want of another."""
    error = fault.__cause__
    if not (error and places.job_s_root()) or isinstance(error, ImportError | OSError):
        return False
    steps = traceback.extract_tb(error.__traceback__)
    files = [Path(step.filename) for step in steps if step.name == "<module>"]
    return bool(files) and files[-1].is_absolute() and not places.is_sent(files[-1])


def how_to_provide(missing: ModuleNotFoundError) -> str:
    return f"Send `{missing.name}` with the candidate, or install it where the worker runs."


def did_you_mean(name: str, names: list[str]) -> str | None:
    close = difflib.get_close_matches(name, names, n=1, cutoff=0.5)
    return f"Did you mean `{close[0]}`?" if close else None
