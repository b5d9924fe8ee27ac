"""Keeps apart modules of one name, such as a candidate's `a/impl.py` and a reference's in `b/`.

Python knows a module by its name alone, so whichever loaded first would serve both, and a kernel
would be compared with itself. The candidate keeps the real names. While the op's own code loads or
runs, its namesakes stand in `sys.modules` instead.
"""

import importlib
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from kvet_workers.harness import places
from kvet_workers.harness.candidate import loading
from kvet_workers.harness.hooks.patching import patched


@dataclass
class Imports:
    """What an entry's imports find."""

    path: list[str] = field(default_factory=list)  # empty if it finds what the candidate does
    names: set[str] = field(default_factory=set)  # top-level ones that mean another file to it
    modules: dict[str, ModuleType] = field(default_factory=dict)

    @contextmanager
    def in_force(self) -> Iterator[None]:
        if not self.path or sys.path is self.path:
            yield
            return
        others = self._swap(self.modules)
        try:
            with patched(sys, path=self.path):
                yield
        finally:
            self.modules = self._swap(others)

    def _swap(self, modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
        ours = [name for name in list(sys.modules) if name.partition(".")[0] in self.names]
        taken = {name: sys.modules.pop(name) for name in ours}
        sys.modules.update(modules)
        return taken


def arrange(root: Path, candidate: str | None, others: Sequence[str]) -> dict[str, Imports]:
    """Sets `sys.path` for the candidate, and gives the imports of each other entry.

    Each entry finds what `python FILE` would, and only then what lies beside the others.
    """
    installed, entries = list(sys.path), [*filter(None, [candidate]), *others]
    folders = [str(f) for e in entries for part in loading.folders_of(root, e) for f in part]

    def path_of(entry: str, last: list[str]) -> list[str]:
        before, after = loading.folders_of(root, entry)
        return list(dict.fromkeys([*map(str, before), *installed, *map(str, after), *last]))

    sys.path[:] = path_of(candidate, folders) if candidate else dict.fromkeys(installed + folders)
    importlib.invalidate_caches()
    paths = {e: tuple(path_of(e, folders if ".py:" in e else [])) for e in others}
    # Entries of one folder share their modules.
    imports = {path: _imports(root, list(path), folders) for path in paths.values()}
    return {entry: imports[path] for entry, path in paths.items()}


def _imports(root: Path, path: list[str], folders: list[str]) -> Imports:
    if path == sys.path and not any(map(sys.modules.get, _names_in(folders))):
        return Imports()
    found = {name: _location(name, path) for name in _names_in(folders)}
    own = {name: place for name, place in found.items() if place}
    usual = {name: _imported_from(name) or _location(name, sys.path) for name in own}
    differing = {name: other for name, other in usual.items() if other and other != own[name]}
    if not differing:
        return Imports()
    names = {n for n, other in differing.items() if not _is_installed_copy(root, own[n], other)}
    shared = {n: at for n, at in own.items() if at.is_relative_to(root) and n not in sys.modules}
    while names and (more := {n for n in shared.keys() - names if _imports_any(shared[n], names)}):
        names |= more
    return Imports(path, names)


def _names_in(folders: Iterable[str]) -> set[str]:
    """Without those that torch, Triton or Python itself may import at any time."""
    paths = (path for folder in {*folders} for path in Path(folder).glob("*"))
    names = {path.name.removesuffix(".py") for path in paths}
    loaded = {name: _imported_from(name) for name in names if name.isidentifier()}
    users = {name for name, at in loaded.items() if not at or places.short_name(str(at))}
    return users - sys.stdlib_module_names


def _imported_from(name: str) -> Path | None:
    return loading.home_of(getattr(sys.modules.get(name), "__spec__", None))


def _location(name: str, path: list[str]) -> Path | None:
    with patched(sys, path=path):
        specs = (f.find_spec(name, None) for f in sys.meta_path if hasattr(f, "find_spec"))
        return loading.home_of(next(filter(None, specs), None))


def _is_installed_copy(root: Path, one: Path, other: Path) -> bool:
    """To load a library twice would register its ops twice."""
    installed, sent = sorted((one, other), key=lambda place: place.is_relative_to(root))
    is_pair = sent.is_relative_to(root) and not installed.is_relative_to(root)
    return is_pair and loading.is_copy(sent, installed)


def _imports_any(place: Path, names: set[str]) -> bool:
    pattern = re.compile(rf"\b(from|import)\s+({'|'.join(names)})\b")
    is_folder_of_anything = place.is_dir() and not (place / "__init__.py").exists()
    files = place.glob("*.py") if is_folder_of_anything else loading.sources_in(place)
    return any(pattern.search(loading.text_of(file)) for file in files)
