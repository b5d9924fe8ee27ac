"""Finds and calls `ncu`, and says why it failed."""

import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

from kvet_workers.profiler.report import PERCENTAGES, TIME

NOT_INSTALLED = "Nsight Compute (ncu) is not installed"
# The `ncu` of a CUDA toolkit is often a script that starts one of those in here.
INSTALLATIONS = Path("/opt/nvidia/nsight-compute")
MOST_LAUNCHES = 20

_ERROR = re.compile(r"==ERROR== +(.*\S)")
_NO_COUNTERS = re.compile(r"ERR_NV|LibraryNotLoaded|not supported|initialize the prof|CUDA driver")


def find() -> Path | None:
    chosen = [f"{home}/bin" for name in ("CUDA_HOME", "CUDA_PATH") if (home := os.getenv(name))]
    folders = [*chosen, *os.get_exec_path(), "/usr/local/cuda/bin"]
    folders += map(str, sorted(INSTALLATIONS.glob("*"), reverse=True))
    found = filter(None, (shutil.which("ncu", path=folder) for folder in folders))
    return next(filter(version, (Path(program).absolute() for program in found)), None)


@cache
def version(program: Path) -> str | None:
    """None unless it is NVIDIA's: npm-check-updates has the same name."""
    try:
        said = subprocess.run(
            [program, "--version"], capture_output=True, errors="replace", timeout=30
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(r"Nsight Compute.*Version (\S+)", said.stdout, re.DOTALL)
    return found[1] if found else None


def measuring(program: Path, report: Path, from_start: bool = False) -> list[str]:
    """What goes before a command. Unless `from_start`, only its launches between
    `cudaProfilerStart` and `cudaProfilerStop` are measured."""
    return [
        str(program),
        *("--export", str(report)),
        *("--profile-from-start", "on" if from_start else "off"),
        *("--clock-control", "none"),  # the card's settings are not ours to change
        *("--target-processes", "application-only"),
        *("--launch-count", str(MOST_LAUNCHES)),
        *("--metrics", ",".join([TIME, *PERCENTAGES.values()])),
        *("--section", "SourceCounters"),
        *("--apply-rules", "no"),
    ]


def printing_counters(program: Path, report: Path) -> list[str]:
    return [*_printing(program, report), "--page", "raw", "--print-kernel-base", "function"]


def printing_lines(program: Path, report: Path, launch: int) -> list[str]:
    """Of one launch, as the page does not say where the next begins."""
    only = ["--launch-skip", str(launch), "--launch-count", "1"]
    return [*_printing(program, report), "--page", "source", "--print-source", "cuda,sass", *only]


def why_it_failed(output: str) -> str:
    """From all that `ncu` and its command printed."""
    errors = _ERROR.findall(output)
    if refusal := next(filter(_NO_COUNTERS.search, errors), None):
        return f"the card's counters cannot be read here: {refusal[:300]}"
    own = [line for line in output.splitlines() if line.strip() and not line.startswith("==")]
    if errors and "application returned" in errors[0] and own:
        return f"the call failed under Nsight Compute: {own[-1][:300]}"
    return f"Nsight Compute failed: {[*errors, *own[-1:], 'it gave no reason'][0][:300]}"


def _printing(program: Path, report: Path) -> list[str]:
    return [str(program), "--import", str(report), "--csv", "--print-units", "base"]
