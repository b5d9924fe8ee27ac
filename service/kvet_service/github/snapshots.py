"""A commit's files, fetched as they are needed. A fork's commits are in the base repository too."""

import copy
import errno
import os
from collections.abc import Iterable
from pathlib import PurePath
from typing import Self

from kvet_service.github.repository import Entry, Repository

# One commit must not use up the installation's rate limit, or the service's memory.
MOST_FETCHES = 2000
MOST_BYTES = 256 * 2**20
MOST_LINKS = 8
_LINK = "120000"


class TooMuch(Exception):
    pass


class NeedsApproval(Exception):
    pass


class Blobs:
    """Most files are the same from commit to commit, and their hash says so."""

    def __init__(self) -> None:
        self._kept: dict[tuple[str, str], bytes] = {}
        self._bytes = 0

    def read(self, repository: Repository, sha: str) -> bytes:
        if (key := (repository.name, sha)) not in self._kept:
            if self._bytes > MOST_BYTES:
                self._kept, self._bytes = {}, 0
            self._kept[key] = repository.blob(sha)
            self._bytes += len(self._kept[key])
        return self._kept[key]


class Snapshot:
    """A tree whose paths start at the top of the repository."""

    def __init__(self, repository: Repository, commit: str, blobs: Blobs) -> None:
        self.commit, self._repository, self._blobs = commit, repository, blobs
        self._sizes: dict[str, int] = {}
        self._borrowed: dict[PurePath, Entry | None] = {}
        self._folders: dict[PurePath, dict[str, Entry]] = {PurePath(): {}}
        whole = repository.listing(commit, recursive=True)
        if whole.truncated:
            self._folders[PurePath()] = self._fetch_folder(commit)
        for entry in [] if whole.truncated else whole.tree:
            path = PurePath(entry.path)
            self._folders.setdefault(path.parent, {})[path.name] = entry

    def with_files_of(self, other: "Snapshot", paths: Iterable[PurePath]) -> Self:
        mixed = copy.copy(self)
        mixed._borrowed = {path: other.blob_of(path) for path in paths}
        return mixed

    def is_file(self, path: PurePath) -> bool:
        return self.blob_of(path) is not None

    def blob_of(self, path: PurePath) -> Entry | None:
        entry = self._borrowed.get(path) or self._resolve(path)[1]
        return entry if entry and entry.type == "blob" else None

    def size(self, path: PurePath) -> int:
        return self._require(path).size

    def read(self, path: PurePath) -> bytes:
        return self._read(self._require(path))

    def listing(self, folder: PurePath) -> tuple[list[str], list[str]]:
        real, entry = self._resolve(folder)
        entries = self._entries(real, entry) if real is not None else {}
        folders = [name for name, found in entries.items() if found.type == "tree"]
        return folders, [name for name, found in entries.items() if found.type == "blob"]

    def _require(self, path: PurePath) -> Entry:
        if (entry := self.blob_of(path)) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        return entry

    def _resolve(self, path: PurePath, links: int = 0) -> tuple[PurePath | None, Entry | None]:
        """The path without links, or None if it leads nowhere; and its entry, but for the top."""
        here, entry = PurePath(), None
        for done, name in enumerate(path.parts, 1):
            if (entry := self._entries(here, entry).get(name)) is None:
                return None, None
            if entry.mode == _LINK:
                if links == MOST_LINKS:
                    return None, None
                target = here.joinpath(os.fsdecode(self._read(entry)), *path.parts[done:])
                return self._resolve(PurePath(os.path.normpath(target)), links + 1)
            here /= name
        return here, entry

    def _entries(self, folder: PurePath, entry: Entry | None) -> dict[str, Entry]:
        if folder not in self._folders and entry and entry.type == "tree":
            self._folders[folder] = self._fetch_folder(entry.sha)
        return self._folders.get(folder, {})

    def _fetch_folder(self, sha: str) -> dict[str, Entry]:
        self._count(sha, 0)
        if (found := self._repository.listing(sha, recursive=False)).truncated:
            raise TooMuch("a folder holds more files than GitHub lists")
        return {entry.path: entry for entry in found.tree}

    def _read(self, entry: Entry) -> bytes:
        self._count(entry.sha, entry.size)
        return self._blobs.read(self._repository, entry.sha)

    def _count(self, sha: str, size: int) -> None:
        if sha not in self._sizes:
            self._sizes[sha] = size
            if len(self._sizes) > MOST_FETCHES or sum(self._sizes.values()) > MOST_BYTES:
                most = f"{MOST_FETCHES:,} files and folders, or {MOST_BYTES:,} bytes"
                raise TooMuch(f"the kernels need more than the limit of {most}")


class Unapproved(Snapshot):
    """A stranger's commit. Even parsing can cost minutes, so no file that they wrote is read."""

    def __init__(self, repository: Repository, commit: str, blobs: Blobs, base: Snapshot) -> None:
        super().__init__(repository, commit, blobs)
        self._base = base

    def read(self, path: PurePath) -> bytes:
        if (known := self._base.blob_of(path)) is None or known.sha != self._require(path).sha:
            raise NeedsApproval
        return super().read(path)
