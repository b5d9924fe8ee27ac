"""Small disks that can be filled for real. They exist only in a mount namespace of their own."""

import os
import shlex
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

VARIABLE = "KVET_TEST_DISKS"
NAMES, SIZE = ("database", "cache"), "256m"


def run_with_disks(command):
    """Returns its exit status. It finds the folder that holds the disks in the variable."""
    start, back = ["unshare", "--mount"], ""
    if uid := os.geteuid():  # root in a user namespace can mount, but PostgreSQL refuses root
        start, back = [*start, "--map-root-user"], f"unshare --map-user={uid} --map-group={uid}"
    with tempfile.TemporaryDirectory(prefix="kvet-disks-") as folder:
        Path(folder).chmod(0o755)
        script = ""
        for disk in (Path(folder, name) for name in NAMES):
            disk.mkdir()
            script += f"mount -t tmpfs -o size={SIZE} tmpfs {shlex.quote(str(disk))} && "
        whole = [*start, "sh", "-c", f'{script} exec {back} "$@"', "sh", *command]
        return subprocess.run(whole, env=os.environ | {VARIABLE: folder}).returncode


@contextmanager
def filled(disk):
    assert disk.is_mount() and shutil.disk_usage(disk).total <= 2**30, "not one of these disks"
    with tempfile.TemporaryFile(dir=disk, buffering=0) as filler:
        with suppress(OSError):
            while True:
                filler.write(bytes(2**20))
        yield
