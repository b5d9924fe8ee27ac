"""Finds the CUDA toolkit that builds candidates."""

import os
import shutil
import sysconfig
from pathlib import Path

_USUAL = Path("/usr/local/cuda")


def home() -> Path:
    """The first that has nvcc and CUDA's headers. An nvcc on the PATH may be only a wrapper."""
    chosen = [Path(folder) for name in ("CUDA_HOME", "CUDA_PATH") if (folder := os.getenv(name))]
    on_path = [Path(nvcc).resolve().parents[1] for nvcc in filter(None, [shutil.which("nvcc")])]
    wheels = Path(sysconfig.get_path("purelib")).glob("nvidia/cu[0-9]*")
    others = [*on_path, _USUAL, *sorted(_USUAL.parent.glob("cuda-*"), reverse=True), *wheels]
    return next(iter([*chosen, *filter(_is_whole, others)]), _USUAL)


def _is_whole(folder: Path) -> bool:
    return (folder / "bin/nvcc").is_file() and (folder / "include/cuda_runtime.h").is_file()
