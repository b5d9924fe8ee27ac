"""Imports torch once, then forks a process for each request. It never runs submitted code."""

import gc
import os
import select
import signal
import socket
import sys
import tempfile
import traceback
import warnings
from contextlib import suppress
from typing import NoReturn

import psutil

from kvet_workers import namespaces
from kvet_workers.harness import process, warm_up
from kvet_workers.protocol import Start


def main(descriptor: int) -> NoReturn:
    requests = socket.socket(fileno=descriptor)
    warm_up.preload()
    gc.freeze()  # or each child's first collection would copy the whole heap
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # The NVIDIA driver's library starts a thread of its own as it loads, and is safe to fork.
    warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
    while True:
        message, descriptors, _, _ = socket.recv_fds(requests, 2**16, 3)
        if not message:
            os._exit(0)
        if os.fork() == 0:
            try:
                requests.close()
                _keep(Start.model_validate_json(message), *descriptors)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        for received in descriptors:
            os.close(received)


def _keep(start: Start, channel: int, output: int, lifeline: int) -> None:
    """Parents the job's process. Kills it when the lifeline closes, and says how it ended."""
    os.setsid()
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    namespaces.adopt_orphans()
    if start.sandbox_pid:
        namespaces.join(start.sandbox_pid)
    child = os.fork()
    if child == 0:
        os.close(lifeline)
        _become_job(start, channel)
    os.close(channel)
    woken, wake = os.pipe2(os.O_NONBLOCK)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake)
    os.write(lifeline, f"{os.getpid()}\n".encode())
    while (ended := os.waitpid(child, os.WNOHANG))[0] == 0:
        if lifeline in select.select([lifeline, woken], [], [])[0]:
            os.kill(child, signal.SIGKILL)
            ended = os.waitpid(child, 0)
            break
        os.read(woken, 4096)
    if not start.sandbox_pid:  # a sandbox takes its processes with it
        _kill_descendants()
    with suppress(OSError):
        os.write(lifeline, f"{os.waitstatus_to_exitcode(ended[1])}\n".encode())


def _become_job(start: Start, channel: int) -> NoReturn:
    os.setsid()
    if start.sandbox_pid:
        namespaces.drop_privileges()
    namespaces.limit_process()
    os.environ.update(start.env)
    tempfile.tempdir = None  # it remembers the zygote's
    os.chdir(start.directory)
    if start.tool:
        os.set_inheritable(channel, True)
        os.execv(
            start.tool[0], [*start.tool, sys.executable, "-P", "-m", process.__name__, str(channel)]
        )
    process.main(channel)


def _kill_descendants() -> None:
    while descendants := psutil.Process().children(recursive=True):
        for descendant in descendants:
            with suppress(psutil.Error):
                descendant.kill()
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


if __name__ == "__main__":
    main(int(sys.argv[1]))
