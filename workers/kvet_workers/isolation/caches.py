"""An owner's compile cache: how much was added to it, and keeping it under a size."""

import fcntl
import hashlib
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_RECOUNT_S = 600
_UNUSED_S = 30 * 86400
_BLOCK = 4096  # an empty file is not free


class Cache:
    def __init__(self, root: Path, owner: str) -> None:
        self.folder = root / "compiled" / hashlib.sha256(owner.encode()).hexdigest()[:16]
        self.folder.mkdir(parents=True, exist_ok=True)
        # Beside the folder, where no sandbox shows them.
        self._lock, self._counted = map(self.folder.with_suffix, (".lock", ".counted"))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Holds off pruning, also by another slot or worker."""
        with self._lock.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            self._lock.touch()
            yield

    def may_exceed(self, limit: int) -> bool:
        """Cheap: counting is worth it only after a while, or once the whole disk has grown."""
        try:
            grown = shutil.disk_usage(self.folder).used - int(self._counted.read_text())
            return grown > limit / 10 or time.time() - self._counted.stat().st_mtime > _RECOUNT_S
        except (OSError, ValueError):
            return True

    def prune(self, limit: int, stop: Callable[[], bool], undo_since: float | None = None) -> None:
        """Removes what changed after `undo_since`, and then the oldest entries of a full cache.

        If there is something to remove, it waits until no job uses the cache. Other slots come to
        wait here too as their jobs end, so a busy owner cannot put it off for ever.
        """
        if undo_since or size(self.folder) > limit:
            with self._lock.open("a") as lock:
                if not take_lock(lock.fileno(), stop):
                    return
                self._remove_down_to(limit * 3 // 4, undo_since)
        self._counted.write_text(str(shutil.disk_usage(self.folder).used))

    def _remove_down_to(self, room: int, undo_since: float | None) -> None:
        entries = []
        for entry in self._entries():
            found = list(_walk(entry))
            changed = max((status.st_ctime for status in found), default=0)
            entries.append((changed, sum(map(_bytes, found)), entry))
        for changed, held, entry in sorted(entries, reverse=True):
            if (undo_since and changed >= undo_since) or held > room:
                _remove(entry)
            else:
                room -= held

    def _entries(self) -> Iterator[Path]:
        """What a compiler keeps in its folder goes whole, as half a build would break the next."""
        for top in self.folder.iterdir():
            yield from top.iterdir() if stat.S_ISDIR(top.lstat().st_mode) else [top]


def empty_unused(root: Path) -> None:
    """Owners come and go. The folders stay, as a spare's sandbox may be showing one."""
    for path in (root / "compiled").glob("*.lock"):
        if time.time() - path.stat().st_mtime > _UNUSED_S:
            with path.open("a") as lock:
                if take_lock(lock.fileno(), stop=lambda: True):
                    for entry in path.with_suffix("").glob("*"):
                        _remove(entry)


def _remove(entry: Path) -> None:
    shutil.rmtree(entry, ignore_errors=True)
    with suppress(OSError):
        entry.unlink()


def take_lock(descriptor: int, stop: Callable[[], bool]) -> bool:
    """Waits for a file's exclusive lock. False if told to stop first."""
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        if stop():
            return False
        time.sleep(0.05)


def size(folder: Path, since: float = 0) -> int:
    """Bytes on disk of all that changed in `folder` after the time `since`."""
    return sum(_bytes(status) for status in _walk(folder) if status.st_ctime >= since)


def _bytes(status: os.stat_result) -> int:
    return max(status.st_blocks * 512, _BLOCK)


def _walk(top: Path) -> Iterator[os.stat_result]:
    """Follows no link, as a job may have made it. Files may go while it walks."""
    paths = [str(top)]
    while paths:
        with suppress(OSError):
            yield (status := os.lstat(path := paths.pop()))
            if stat.S_ISDIR(status.st_mode):
                paths += [entry.path for entry in os.scandir(path)]
