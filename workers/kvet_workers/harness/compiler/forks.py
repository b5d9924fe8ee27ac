"""Does a piece of work once among all processes that share a folder, in a fork that can be stopped.

A file stands for each piece. It is locked while the work goes on, and then its length is 1, plus
any limit at which the work was stopped. A length can be set on a full disk too.
"""

import fcntl
import gc
import io
import math
import os
import resource
import signal
import subprocess
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, redirect_stdout, suppress
from pathlib import Path
from typing import Any, Literal, NoReturn, TextIO

from kvet_workers.harness.hooks.patching import patched

State = Literal["new", "running", "ended", "stopped"]

_KEEPER = "keeper of a fork"
_POLL_S = 0.01
# A fork that uses so little of its time is stuck, perhaps on a lock that another thread held.
_WALL_PER_CPU = 10


class Work:
    def __init__(self, file: Path, action: Callable[[], object], limit_s: int) -> None:
        """`action` leaves its result on disk. The limit is on CPU time, whatever the load."""
        self._file, self._action, self.limit_s = file, action, limit_s
        file.parent.mkdir(parents=True, exist_ok=True)

    def state(self) -> State:
        with self._file.open("a+") as record:
            return self._state_in(record) if _try_lock(record) else "running"

    def start(self) -> None:
        """Unless another has. It waits only for a free core."""
        record = self._file.open("a+")
        if not _try_lock(record) or self._state_in(record) != "new":
            record.close()
            return
        core = _free_core(self._file.parent)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of a fork in a process with threads
            pid = os.fork()
        if not pid:
            self._act()
        keeper = threading.Thread(None, self._keep, _KEEPER, (pid, record, core), daemon=True)
        keeper.start()

    def finish(self) -> State:
        """If the process that started it dies, it is new again."""
        while (state := self.state()) in ("new", "running"):
            self.start()
            time.sleep(_POLL_S)
        return state

    def _state_in(self, record: TextIO) -> State:
        if (length := os.fstat(record.fileno()).st_size) == 1:
            return "ended"
        return "stopped" if length > self.limit_s else "new"

    def _act(self) -> NoReturn:
        try:
            gc.disable()  # freeing a tensor would call CUDA, which a fork cannot
            os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # others wait for these to close
            resource.setrlimit(resource.RLIMIT_CPU, (self.limit_s, self.limit_s))
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_WALL_PER_CPU * self.limit_s)
            # Where ptxas is stopped, Triton prints all of the code.
            with redirect_stdout(io.StringIO()) as printed, _sharing(self.limit_s):
                self._action()
            os.write(1, printed.getvalue().encode())
            os._exit(0)
        finally:
            os._exit(1)

    def _keep(self, pid: int, record: TextIO, core: TextIO) -> None:
        with record, core:
            _, failed, usage = os.wait4(pid, 0)
            # The limit goes by clock ticks, which may run ahead of these.
            is_spent = usage.ru_utime + usage.ru_stime > 0.9 * self.limit_s
            record.truncate(1 + (self.limit_s if failed and is_spent else 0))
            for file in (record, core):  # a fork of the candidate's own may hold them open
                fcntl.flock(file, fcntl.LOCK_UN)


def wait_for_all() -> None:
    """Of those that this process has started."""
    for thread in threading.enumerate():
        if thread.name == _KEEPER:
            thread.join()


def _sharing(limit_s: int) -> AbstractContextManager[None]:
    """A limit is each process's own, so ptxas would get the whole of it again."""
    start = subprocess.Popen.__init__

    def start_limited(program: Any, *args: Any, **kwargs: Any) -> None:
        start(program, *args, **kwargs)
        left = max(math.ceil(limit_s - sum(os.times()[:4])), 1)
        resource.prlimit(program.pid, resource.RLIMIT_CPU, (left, left))

    return patched(subprocess.Popen, __init__=start_limited)


def _free_core(folder: Path) -> TextIO:
    while True:
        for number in sorted(os.sched_getaffinity(0)):
            if _try_lock(core := (folder / f"core-{number}").open("a")):
                return core
            core.close()
        time.sleep(_POLL_S)


def _try_lock(file: TextIO) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
