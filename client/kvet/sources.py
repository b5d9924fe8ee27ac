"""This machine's files, as a tree to make requests from."""

import os
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any

from kvet_schemas.project import bundles, problems


class Disk:
    def is_file(self, path: PurePath) -> bool:
        return Path(path).is_file()

    def size(self, path: PurePath) -> int:
        return Path(path).stat().st_size

    def read(self, path: PurePath) -> bytes:
        return Path(path).read_bytes()

    def listing(self, folder: PurePath) -> tuple[list[str], list[str]]:
        _, folders, files = next(os.walk(folder), ("", [], []))
        return [name for name in folders if not Path(folder, name).is_symlink()], files


DISK = Disk()


def read_problem(problem: str | Path, workloads: str | Path | None = None) -> dict[str, Any]:
    """A public benchmark's, as the fields of a request."""
    paths = (Path(path).expanduser().absolute() for path in filter(None, [problem, workloads]))
    return problems.read_problem(DISK, *paths)


def collect(entries: Sequence[str], base: Path | None = None) -> bundles.Bundle:
    """The files that `entries` need. Their paths are relative to `base`, or the current folder."""
    return bundles.collect(DISK, entries, (base or Path.cwd()).absolute())
