"""A sandbox's own /proc, in a container that has mounts over parts of its /proc.

NVIDIA's Container Toolkit covers /proc/driver/nvidia. Linux then refuses a user namespace a new
procfs, unless a whole one is mounted somewhere too. Nobody need be able to reach that one.
The container's own /proc cannot serve instead: it shows the worker and other jobs.
"""

import shutil
import subprocess
from functools import cache

import psutil

REMEDY = "mount a whole procfs beside it, as docs/operations.md says under the sandbox"
_ON_EMPTY_FOLDERS = ("autofs", "binfmt_misc", "nfsd")  # these hide nothing


@cache
def covers() -> list[str]:
    return [
        mount.mountpoint
        for mount in psutil.disk_partitions(all=True)
        if mount.mountpoint.startswith("/proc/") and mount.fstype not in _ON_EMPTY_FOLDERS
    ]


@cache
def beside_a_whole_one() -> list[str]:
    """What starts bubblewrap where /proc is covered and the worker has the right to mount."""
    if not covers() or not (unshare := shutil.which("unshare")):
        return []
    script = 'mount -n --bind /proc /proc/fs && exec "$@"'
    words = [unshare, "--mount", "/bin/sh", "-c", script, "sh"]
    tried = subprocess.run([*words, "true"], env={}, capture_output=True, check=False)
    return [] if tried.returncode else words


def mounts() -> list[str]:
    """What the toolkit hides of the driver from the container stays hidden from a job."""
    hides = any(cover.startswith("/proc/driver") for cover in covers())
    return ["--proc", "/proc", *(["--ro-bind", "/proc/driver", "/proc/driver"] if hides else [])]
