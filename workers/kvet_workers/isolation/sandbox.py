"""A bubblewrap sandbox: no network, no other process, and of the host's files only software."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from kvet_workers import toolkit
from kvet_workers.isolation import namespaces, procfs, pythons
from kvet_workers.isolation.pythons import Python
from kvet_workers.profiler.tool import INSTALLATIONS

SCRATCH, CACHE = "/tmp/job", "/tmp/cache"
_SYSTEM = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/sys",
    "/nix/store",
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/etc/ld.so.conf",
    "/etc/ld.so.conf.d",
    "/etc/passwd",
    "/etc/group",
    "/etc/os-release",
]
_SOFTWARE_VARIABLES = ("LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH")


class SandboxError(Exception):
    pass


class Sandbox:
    """Lives until it is closed or the worker dies, and takes every process in it along."""

    def __init__(self, mounts: Sequence[str], scratch_bytes: int) -> None:
        program = shutil.which("bwrap")
        if not program:
            raise SandboxError("bubblewrap is not installed")
        info, info_end = os.pipe()
        command = [
            *procfs.beside_a_whole_one(),
            program, "--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--new-session",
            "--clearenv", "--as-pid-1", "--info-fd", str(info_end),
            *procfs.mounts(), "--dev", "/dev",
            "--size", str(scratch_bytes), "--tmpfs", "/dev/shm",
            "--size", str(scratch_bytes), "--tmpfs", "/tmp", "--dir", SCRATCH,
            *mounts, "--remount-ro", "/dev", "--remount-ro", "/",
            # `cat` holds the sandbox open until its input closes.
            "--", shutil.which("cat", path=os.defpath) or "cat",
        ]  # fmt: skip
        pipe = subprocess.PIPE
        self._holder = subprocess.Popen(
            command, 0, stdin=pipe, stdout=pipe, stderr=pipe, pass_fds=[info_end], env={},
            start_new_session=True,
        )  # fmt: skip
        os.close(info_end)
        assert self._holder.stdin and self._holder.stdout and self._holder.stderr
        with os.fdopen(info, "rb") as report, self._holder.stdout, self._holder.stderr:
            try:
                self._holder.stdin.write(b"\n")
                ready = self._holder.stdout.read(1)
            except BrokenPipeError:
                ready = b""
            if not ready:
                cause = self._holder.stderr.read().decode(errors="replace").strip()
                self.close()
                raise SandboxError(cause or "bubblewrap ended without a word")
            self.pid: int = json.load(report)["child-pid"]

    def end(self) -> None:
        """Does not wait for its processes to be gone."""
        assert self._holder.stdin
        self._holder.stdin.close()

    def close(self) -> None:
        self.end()
        self._holder.wait()


@cache
def why_unavailable() -> str | None:
    """A host may allow bubblewrap its namespaces, and still let no other program join them."""
    try:
        box = Sandbox(read_only(*_SYSTEM), 2**20)
    except SandboxError as error:
        if "mount proc" in str(error) and (covers := procfs.covers()):
            return f"{error}. A mount on {covers[0]} covers part of /proc: {procfs.REMEDY}"
        return str(error)
    try:
        joining = [sys.executable, "-I", "-S", namespaces.__file__, str(box.pid)]
        tried = subprocess.run(joining, capture_output=True, text=True, check=False)
    finally:
        box.close()
    cause = tried.stderr.strip().rpartition("\n")[2]
    return f"a process cannot join bubblewrap's sandbox: {cause}" if tried.returncode else None


def gpu_mounts(minor: int | None) -> list[str]:
    """The driver's devices, and of the cards only number `minor`, if that is known."""
    mounts = []
    for device in [*Path("/dev").glob("nvidia*"), *Path("/dev").glob("dxg")]:
        number = device.name.removeprefix("nvidia")
        if minor is None or not number.isdigit() or int(number) == minor:
            mounts += ["--dev-bind", str(device), str(device)]
    return mounts


def read_only(*paths: Path | str) -> list[str]:
    return [word for path in paths for word in ("--ro-bind-try", str(path), str(path))]


def package_folders() -> list[Path]:
    return list(dict.fromkeys(package.parent for package in pythons.packages()))


def software(python: Python, profiler: Path | None = None) -> list[Path]:
    """The folders that a sandbox for `python` can read."""
    folders = [*python.folders, *(package_folders() if python.is_own else pythons.packages())]
    for name in _SOFTWARE_VARIABLES:
        folders += [Path(part).absolute() for part in os.environ.get(name, "").split(":") if part]
    programs = map(shutil.which, ("nvcc", "gcc", "g++", "ninja", str(python.executable)))
    for program in map(Path, filter(None, [*programs, profiler])):
        folders += [program.parent, _installation_of(program.resolve())]
    folders.append(toolkit.home())
    folders += [INSTALLATIONS] if profiler else []
    # An interpreter can be a chain of links through folders that are none of the above.
    link = python.executable
    while link.is_symlink():
        link = link.parent / link.readlink()
        folders.append(_installation_of(link))
    kept = [Path(folder) for folder in _SYSTEM]
    for folder in sorted(set(folders)):
        if not Path.home().is_relative_to(folder) and not any(map(folder.is_relative_to, kept)):
            kept.append(folder)
    return kept


def _installation_of(program: Path) -> Path:
    return program.parents[1] if program.parent.name == "bin" else program.parent
