"""The host's processes by parent, cheap enough to look at several times a second."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import psutil


class ProcessTable:
    def __init__(self) -> None:
        self._parents: dict[tuple[int, int], int] = {}
        self._children: dict[int, list[int]] = {}

    def refresh(self) -> None:
        """Reads only processes that are new or have lost their parent."""
        # An id that is used again has a new inode.
        keys = [(int(e.name), e.inode()) for e in os.scandir("/proc") if e.name.isdigit()]
        alive = {0, *(pid for pid, _ in keys)}
        known, self._parents, self._children = self._parents, {}, defaultdict(list)
        for key in keys:
            with suppress(psutil.Error):
                parent = known[key] if known.get(key) in alive else psutil.Process(key[0]).ppid()
                self._parents[key] = parent
                self._children[parent].append(key[0])

    def descendants(self, roots: Iterable[int]) -> set[int]:
        found: set[int] = set()
        parents = list(roots)
        while parents:
            children = set(self._children.get(parents.pop(), ())) - found
            found |= children
            parents += children
        return found


def threads(pids: Iterable[int]) -> int:
    """Each takes an id from the host, as a process does."""
    total = 0
    for pid in pids:
        with suppress(psutil.Error):
            total += max(psutil.Process(pid).num_threads(), 1)
    return total


def resident_bytes(pids: Iterable[int]) -> int:
    """Quick, and too high: pages that forked processes share count once for each."""
    total = 0
    for pid in pids:
        with suppress(psutil.Error):
            total += psutil.Process(pid).memory_info().rss
    return total


def proportional_bytes(pids: Iterable[int]) -> int:
    """Splits shared pages among their users, for which the kernel walks every page table."""
    total = 0
    for pid in pids:
        try:
            total += psutil.Process(pid).memory_full_info().pss
        except psutil.Error:
            total += resident_bytes([pid])
    return total
