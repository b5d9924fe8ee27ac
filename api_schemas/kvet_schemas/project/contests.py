"""Which of the files of a contest's request are the judge's."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import PurePath
from typing import TYPE_CHECKING

from kvet_schemas.project.bundles import collect
from kvet_schemas.sources import entry_file

if TYPE_CHECKING:
    from kvet_schemas.requests import JobRequest

_ROOT = PurePath("/job")


def judge_s_files(request: JobRequest) -> dict[str, str]:
    """The reference's and the input function's, and all that they import, but never the entry's."""
    spec, candidate = request.spec, request.subject
    entries = list(filter(None, [spec.reference, spec.function]))
    files = {n: text for n, text in candidate.files.items() if n != entry_file(candidate.entry)}
    return collect(_Sent(files), entries, _ROOT).files


class _Sent:
    def __init__(self, files: Mapping[str, str]) -> None:
        self._files = {_ROOT / name: text.encode() for name, text in files.items()}

    def is_file(self, path: PurePath) -> bool:
        return path in self._files

    def size(self, path: PurePath) -> int:
        return len(self._files[path])

    def read(self, path: PurePath) -> bytes:
        return self._files[path]

    def listing(self, folder: PurePath) -> tuple[list[str], list[str]]:
        below = [p.relative_to(folder).parts for p in self._files if p.is_relative_to(folder)]
        return sorted({p[0] for p in below if p[1:]}), sorted(p[0] for p in below if not p[1:])
