"""Finds and calls NVIDIA's compute-sanitizer."""

import os
import shutil
import sysconfig
from pathlib import Path

# The caching allocator hands out slices of large blocks, inside which no overrun shows.
ENVIRONMENT = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
PRINT_LIMIT = 20


def find() -> Path | None:
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = [Path(home) / "bin" for home in homes if home]
    folders += Path(sysconfig.get_path("purelib")).glob("nvidia/cu*/bin")  # NVIDIA's wheel
    search = ":".join([os.environ.get("PATH", os.defpath), *map(str, folders)])
    found = shutil.which("compute-sanitizer", path=search)
    return Path(found).resolve() if found else None


def command(program: Path, tool: str) -> list[str]:
    words = [str(program), "--tool", tool, "--print-limit", str(PRINT_LIMIT)]
    # Compilers that the process starts need no watching.
    words += ["--target-processes", "application-only", "--show-backtrace", "device"]
    if tool == "memcheck":
        # Libraries probe with calls that may fail. Padding keeps neighbours from hiding overruns.
        words += ["--report-api-errors", "no", "--padding", "4096"]
    return words
