"""`kvet check --watch`: checks again on each save, the last failure first."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from rich.console import Console

from kvet import project
from kvet.cli.running import Checking
from kvet.errors import LabError
from kvet.project import CheckOptions, Selection
from kvet.reports import terminal
from kvet_schemas.reports.results import Result
from kvet_schemas.trees import SourceError

# Files are polled, because the network file systems of GPU hosts send no events.
POLL_S = 0.1
# A rerun names its cases and modes, and that turns these limits into failures.
_LIMITS = ("refused", "not_traceable")


class _Saves:
    def __init__(self) -> None:
        self._stamps: dict[Path, object] = {}

    def follow(self, files: Iterable[Path]) -> None:
        paths = [path for file in files for path in (file, file.parent)]
        self._stamps = {path: _stamp(path) for path in paths} | self._stamps

    def happened(self) -> bool:
        return any(_stamp(file) != stamp for file, stamp in self._stamps.items())

    def wait(self) -> None:
        while not self.happened():
            time.sleep(POLL_S)
        while self.happened():  # an editor may take several steps to save
            self._stamps = {file: _stamp(file) for file in self._stamps}
            time.sleep(POLL_S)


def watch(checking: Checking, chosen: Callable[[], Selection]) -> None:
    """Ends only with Ctrl-C. `chosen` is asked anew each time, as kvet.toml may have changed."""
    saves, console, first = _Saves(), Console(stderr=True, highlight=False), True
    threading.Thread(target=_cancel_on_save, args=(checking, saves), daemon=True).start()
    while True:
        try:
            targets = (selection := chosen()).targets
            saves.follow(file for options in targets for file in project.files_of(options))
            results = _failures_first(checking, targets, saves)
            if not saves.happened():
                checking.show(results, selection)
        except (SourceError, LabError) as error:
            if first:
                raise
            console.print(terminal.plain(f"error: {error}", "red"), soft_wrap=True)
        first = False
        if not saves.happened():
            console.print("\nWaiting for a save. Ctrl-C ends this.", style="dim")
        saves.wait()
        console.rule(time.strftime("%X"), style="dim")


def _failures_first(
    checking: Checking, targets: Sequence[CheckOptions], saves: _Saves
) -> list[Result]:
    known = [(options, checking.failures.of(options)) for options in targets]
    narrowed = (
        failure.narrowed(options) for options, failure in known if failure and failure.cases
    )
    again = checking.run(list(filter(None, narrowed)))
    errors = [f for result in again for f in result.job.findings if f.severity == "error"]
    if saves.happened() or any(finding.kind not in _LIMITS for finding in errors):
        return again
    return checking.run(targets)


def _cancel_on_save(checking: Checking, saves: _Saves) -> None:
    while True:
        time.sleep(POLL_S)
        if saves.happened():
            checking.cancel()


def _stamp(file: Path) -> object:
    with suppress(OSError):
        if file.is_dir():  # a new file may be the one that an import was missing
            return set(file.glob("[!.]*.py"))
        status = file.stat()
        return status.st_mtime_ns, status.st_size, status.st_ino
    return None
