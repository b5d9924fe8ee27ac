"""System calls for a forked process to enter a sandbox that bubblewrap has set up.

bubblewrap itself can only start a new program, which would have to import torch again.
"""

import ctypes
import fcntl
import os
import resource
import sys
from contextlib import suppress
from pathlib import Path

_libc = ctypes.CDLL(None, use_errno=True)
_NS_GET_USERNS = 0xB701
_PR_SET_DUMPABLE, _PR_CAPBSET_DROP, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 4, 24, 36, 38
_CAPABILITY_VERSION = 0x20080522


def join(pid: int) -> None:
    """Enters the namespaces of `pid`. Only children forked afterwards are in its pid namespace."""
    kinds = [kind for kind in ("mnt", "net", "ipc", "uts", "pid", "user") if _differs(pid, kind)]
    wanted = {kind: os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY) for kind in kinds}
    # bubblewrap may nest two user namespaces. The outer one owns the others.
    owner = fcntl.ioctl(wanted["mnt"], _NS_GET_USERNS)
    if os.fstat(owner).st_ino == os.fstat(wanted["user"]).st_ino:
        os.close(wanted.pop("user"))
    for descriptor in (owner, *wanted.values()):
        _call("setns", descriptor, 0)
        os.close(descriptor)


def drop_privileges() -> None:
    """Joining a user namespace grants every capability in it."""
    for capability in range(int(Path("/proc/sys/kernel/cap_last_cap").read_text()) + 1):
        _prctl(_PR_CAPBSET_DROP, capability)
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    _call("capset", (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)())
    _prctl(_PR_SET_DUMPABLE, 1)  # CUDA reads and writes its own files under /proc


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def limit_process() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):  # if the host runs out of memory, a job goes before the worker
        Path("/proc/self/oom_score_adj").write_text("1000")


def _differs(pid: int, kind: str) -> bool:
    return Path(f"/proc/{pid}/ns/{kind}").readlink() != Path(f"/proc/self/ns/{kind}").readlink()


def _prctl(option: int, value: int) -> None:
    _call("prctl", option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _call(name: str, *args: object) -> None:
    if getattr(_libc, name)(*args) != 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}: {os.strerror(code)}")


if __name__ == "__main__":  # a trial, to learn whether this host allows it
    join(int(sys.argv[1]))
