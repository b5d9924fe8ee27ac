"""What a lab needs of this machine, and how to mend what it lacks."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pynvml
from pydantic import ValidationError

from kvet.doctor.diagnosis import Diagnosis
from kvet.doctor.trial_job import small_job
from kvet_schemas.base import explain
from kvet_workers import toolkit
from kvet_workers.isolation import pythons, sandbox
from kvet_workers.profiler import tool as profiler
from kvet_workers.sanitizer import proof
from kvet_workers.sanitizer import tool as sanitizer
from kvet_workers.settings import WorkerSettings

_TORCH = (
    "import json, torch; "
    "print(json.dumps([torch.__version__, torch.version.cuda, torch.cuda.device_count() "
    "if torch.cuda.is_available() else 0]))"
)
_INSTALL = "Run `pip install .` in kernelvet's folder."


class _Failed(Exception):
    pass


def examine() -> Iterator[Diagnosis]:
    yield (found := driver())
    has_gpu = found.state == "ok"
    yield from (libraries := [torch(has_gpu), triton()])
    yield from other_pythons()
    yield compiler("C compiler", "CC", "gcc", "c", has_gpu)
    yield compiler("C++ compiler", "CXX", "g++", "c++", False)
    yield nvcc()
    yield ninja()
    if has_gpu:
        yield compute_sanitizer()
        yield nsight_compute()
    else:
        yield Diagnosis("sanitizer", "limit", "it needs a GPU; `bounds` runs without one")
        yield Diagnosis("profiler", "limit", "it needs a GPU")
    yield isolation()
    if all(found.state != "problem" for found in libraries):
        yield small_job()


def driver() -> Diagnosis:
    try:
        pynvml.nvmlInit()
        version, cards = pynvml.nvmlSystemGetDriverVersion(), pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        if error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            remedy = "Run `nvidia-smi`. After an upgrade of the driver, reboot."
            return Diagnosis("driver", "problem", f"it does not answer: {error}", remedy)
        version, cards = None, 0
    if cards:
        return Diagnosis("driver", "ok", f"{version}, GPUs: {cards}")
    return Diagnosis(
        "driver",
        "problem" if os.environ.get("KVET_DEVICE") == "cuda" else "limit",
        "no NVIDIA GPU, so kernels run on Triton's interpreter",
        "If there is one, install NVIDIA's driver, or start the container with `--gpus all`.",
    )


def torch(has_gpu: bool) -> Diagnosis:
    try:
        version, cuda, cards = json.loads(_output(sys.executable, "-P", "-c", _TORCH))
    except _Failed as error:
        return Diagnosis("torch", "problem", str(error), _INSTALL)
    if has_gpu and not cuda:
        remedy = "Install a CUDA build: `pip install --force-reinstall torch`."
        return Diagnosis("torch", "problem", f"{version} cannot use a GPU", remedy)
    if has_gpu and not cards:
        remedy = f"Check CUDA_VISIBLE_DEVICES, and that `nvidia-smi` shows CUDA {cuda} or later."
        return Diagnosis("torch", "problem", f"{version} sees no GPU", remedy)
    return _tested("torch", version, {"torch": version})


def triton() -> Diagnosis:
    try:
        script = "import triton; print(triton.__version__)"
        version = _output(sys.executable, "-P", "-c", script)
        return _tested("Triton", version, {"triton": version})
    except _Failed as error:
        return Diagnosis("Triton", "problem", str(error), _INSTALL)


def _tested(subject: str, found: str, versions: dict[str, str]) -> Diagnosis:
    if not (warnings := pythons.untested(versions)):
        return Diagnosis(subject, "ok", found)
    remedy = "If jobs end in `error`, install that version."
    return Diagnosis(subject, "limit", "; ".join(warnings), remedy)


def other_pythons() -> Iterator[Diagnosis]:
    try:
        settings = WorkerSettings()
    except ValidationError as error:
        causes = "; ".join(explain(error.errors()))
        yield Diagnosis("settings", "problem", causes, "Mend the KVET_ variable of that name.")
        return
    for path in filter(None, (settings.python, *settings.pythons.values())):
        try:
            versions = pythons.at(path).versions
            found = _tested("Python", ", ".join(map(" ".join, versions.items())), versions)
            yield Diagnosis("Python", found.state, f"{path}: {found.found}", found.remedy)
        except pythons.BadPython as error:
            remedy = "Mend it, or take it out of KVET_PYTHON or KVET_PYTHONS."
            yield Diagnosis("Python", "problem", str(error), remedy)


def compiler(subject: str, variable: str, default: str, language: str, vital: bool) -> Diagnosis:
    """Triton's launchers and Inductor's CPU kernels are built against Python's headers."""
    program = os.environ.get(variable) or default
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "probe")).write_text("#include <Python.h>\n")
        options = ["-shared", "-fPIC", "-I", sysconfig.get_path("include"), "-x", language]
        try:
            _output(program, *options, str(source), "-o", f"{source}.so")
        except _Failed as error:
            remedy = f"Install {default} and Python's headers (python3-dev), or set {variable}."
            return Diagnosis(subject, "problem" if vital else "limit", str(error), remedy)
    return Diagnosis(subject, "ok", shutil.which(program) or program)


def nvcc() -> Diagnosis:
    """It also turns down a host's compiler that is too new for it."""
    program = str(toolkit.home() / "bin/nvcc")
    remedy = "For CUDA C++, install the toolkit of torch's CUDA, and set CUDA_HOME to its folder."
    try:
        with tempfile.TemporaryDirectory() as folder:
            (source := Path(folder, "probe.cu")).write_text("__global__ void probe() {}\n")
            _output(program, "-c", str(source), "-o", f"{source}.o")
        own = _output(program, "--version").partition("cuda_")[2].partition(".r")[0]
        script = "import torch.version as version; print(version.cuda or '')"
        torch_s = _output(sys.executable, "-P", "-c", script)
    except _Failed as error:
        return Diagnosis("nvcc", "limit", str(error), remedy)
    if torch_s and own.partition(".")[0] != torch_s.partition(".")[0]:
        return Diagnosis("nvcc", "limit", f"it is of CUDA {own}, and torch of {torch_s}", remedy)
    return Diagnosis("nvcc", "ok", f"{program}, CUDA {own}")


def ninja() -> Diagnosis:
    if program := shutil.which("ninja"):
        return Diagnosis("ninja", "ok", program)
    found = "it is not installed, so CUDA C++ builds in a job, but not in a repro script"
    return Diagnosis("ninja", "limit", found, "Run `pip install ninja`.")


def compute_sanitizer() -> Diagnosis:
    remedy = "Install NVIDIA's CUDA toolkit, and set CUDA_HOME unless it is /usr/local/cuda."
    try:
        program = sanitizer.find() or Path("compute-sanitizer")
        version = _output(str(program), "--version")
    except _Failed as error:
        return Diagnosis("sanitizer", "limit", f"{error}, so its four modes are skipped", remedy)
    with ThreadPoolExecutor() as threads:
        reasons = threads.map(partial(_why_blind, program), proof.TOOLS)
    if blind := {tool: why for tool, why in zip(proof.TOOLS, reasons, strict=True) if why}:
        found = f"no {', '.join(blind)}: {next(iter(blind.values()))}"
        remedy = "It needs a driver as new as itself, and no vGPU or confidential computing."
        return Diagnosis("sanitizer", "limit", found, remedy)
    return Diagnosis("sanitizer", "ok", f"{program}, {version}")


def _why_blind(program: Path, tool: str) -> str | None:
    command = [*sanitizer.command(program, tool), sys.executable, *proof.arguments(tool)]
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=120)
    except subprocess.TimeoutExpired:
        return "compute-sanitizer hangs on a tiny kernel"
    return proof.why_blind(tool, done.stdout + done.stderr)


def nsight_compute() -> Diagnosis:
    if not (program := profiler.find()):
        found = f"{profiler.NOT_INSTALLED}, so `profile` is skipped"
        return Diagnosis("profiler", "limit", found, "Install it, and put `ncu` on the PATH.")
    if refusal := _why_no_counters(program):
        remedy = "Let all users read counters: docs/modes.md says how, under `profile`."
        return Diagnosis("profiler", "limit", f"{program}: {refusal}", remedy)
    return Diagnosis("profiler", "ok", f"{program}, {profiler.version(program)}")


def _why_no_counters(program: Path) -> str | None:
    tiny = [sys.executable, *proof.arguments("initcheck")]  # its fault does no harm
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "tiny.ncu-rep")
        command = [*profiler.measuring(program, report, from_start=True), *tiny]
        try:
            done = subprocess.run(command, capture_output=True, errors="replace", timeout=120)
        except subprocess.TimeoutExpired:
            return "it hangs on a tiny kernel"
        works = report.exists() and not done.returncode
    return None if works else profiler.why_it_failed(done.stdout + done.stderr)


def isolation() -> Diagnosis:
    if not (reason := sandbox.why_unavailable()):
        return Diagnosis("sandbox", "ok", "bubblewrap")
    # `kvet worker`, which is what has a broker, requires it unless told otherwise.
    default = "required" if os.environ.get("KVET_BROKER_URL") else "preferred"
    required = (os.environ.get("KVET_SANDBOX") or default) == "required"
    remedy = (
        "docs/operations.md says what it needs, on Ubuntu and in a container."
        if shutil.which("bwrap")
        else "Install bubblewrap, as with `apt install bubblewrap`."
    )
    return Diagnosis("sandbox", "problem" if required else "limit", reason, remedy)


def _output(*command: str) -> str:
    """Its last line. torch is asked in another process, as a broken one can crash on import."""
    name = Path(command[0]).name
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=120)
    except FileNotFoundError:
        raise _Failed(f"{name} is not installed") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _Failed(f"{name} does not run: {error}") from None
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "error" in line.lower()]
        raise _Failed(errors[-1] if errors else f"{name} ended with status {done.returncode}")
    return done.stdout.strip().rpartition("\n")[2]
