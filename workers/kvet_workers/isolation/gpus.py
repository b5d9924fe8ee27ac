"""The host's GPUs in CUDA's order, and those of them that CUDA_VISIBLE_DEVICES names."""

import logging
import os
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, field

import pynvml

from kvet_workers.isolation import cuda_order

log = logging.getLogger(__name__)

_VARIABLE = "CUDA_VISIBLE_DEVICES"
_ANSWER_S = 60


@dataclass
class Gpu:
    uuid: str
    minor: int | None
    model: str
    bus: str
    # The UUIDs that a process can use: its own, or with MIG on, those of its instances.
    parts: list[str] = field(default_factory=list)
    older_names: dict[str, str] = field(default_factory=dict)  # MIG-GPU-UUID/1/0, to a part


def allowed() -> list[tuple[Gpu, str]]:
    """Each part with its GPU. NVML must have been started."""
    gpus = _in_cuda_s_order([_gpu(index) for index in range(pynvml.nvmlDeviceGetCount())])
    whole = {part: gpu for gpu in gpus if gpu for part in gpu.parts}
    chosen = os.environ.get(_VARIABLE)
    return [(whole[part], part) for part in (whole if chosen is None else _chosen(chosen, gpus))]


def _chosen(chosen: str, gpus: list[Gpu | None]) -> list[str]:
    """As for CUDA, the list ends at a name that is not valid, and a repeat makes it empty."""
    parts: list[str] = []
    for name in map(str.strip, chosen.split(",")):
        if (named := _named(name, gpus)) is None:
            if name not in ("", "-1"):  # the usual ways to say none
                log.warning("%s is read up to %r, which names no one GPU", _VARIABLE, name)
            break
        if set(named) & set(parts):
            log.warning("%s allows no GPU, as it names %r twice", _VARIABLE, name)
            return []
        parts += named
    return parts


def _named(name: str, gpus: list[Gpu | None]) -> list[str] | None:
    """A GPU with MIG on stands for its first instance. One that is dead stands for nothing."""
    if number := re.match(r"\+?([0-9]{1,9})", name):
        if int(number[1]) >= len(gpus):
            return None
        return gpu.parts[:1] if (gpu := gpus[int(number[1])]) else []
    known: dict[str, list[str]] = {}
    for gpu in filter(None, gpus):
        if name in gpu.older_names:
            return [gpu.older_names[name]]
        known |= {gpu.uuid: gpu.parts[:1]} | {part: [part] for part in gpu.parts}
    found = [parts for uuid, parts in known.items() if uuid.startswith(name)]
    return found[0] if len(found) == 1 and name.startswith(("GPU-", "MIG-")) else None


def _in_cuda_s_order(gpus: list[Gpu | None]) -> list[Gpu | None]:
    """By bus, but the fastest first. Only CUDA can say which that is, and it is slow to start."""
    alive = sorted(filter(None, gpus), key=lambda gpu: gpu.bus)
    if len({gpu.model for gpu in alive}) > 1 and os.getenv("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        told = _ask_cuda()
        alive.sort(key=lambda gpu: [*told, gpu.uuid].index(gpu.uuid))
    return [alive.pop(0) if gpu else None for gpu in gpus]


def _ask_cuda() -> list[str]:
    command = [sys.executable, "-I", "-S", cuda_order.__file__]
    env = {name: value for name, value in os.environ.items() if name != _VARIABLE}
    try:
        done = subprocess.run(
            command, env=env, capture_output=True, text=True, timeout=_ANSWER_S, check=True
        )
    except subprocess.SubprocessError:
        log.warning("CUDA does not tell its order of the GPUs, so they are numbered by their bus")
        return []
    return done.stdout.split()


def _gpu(index: int) -> Gpu | None:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        gpu = Gpu(pynvml.nvmlDeviceGetUUID(handle), None, "", "")
    except pynvml.NVMLError as error:
        log.warning("GPU %d does not answer, and is left out: %s", index, error)
        return None
    # A virtual machine or a container may not be told these.
    with suppress(pynvml.NVMLError):
        gpu.minor = pynvml.nvmlDeviceGetMinorNumber(handle)
    with suppress(pynvml.NVMLError):
        gpu.model = pynvml.nvmlDeviceGetName(handle)
        gpu.bus = pynvml.nvmlDeviceGetPciInfo(handle).busId
    instances = None
    with suppress(pynvml.NVMLError):
        if pynvml.nvmlDeviceGetMigMode(handle)[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
            instances = pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)
    if instances is None:
        gpu.parts.append(gpu.uuid)
    for number in range(instances or 0):
        with suppress(pynvml.NVMLError):  # there are gaps, and a container has only some
            instance = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, number)
            gpu.parts.append(pynvml.nvmlDeviceGetUUID(instance))
            outer = pynvml.nvmlDeviceGetGpuInstanceId(instance)
            inner = pynvml.nvmlDeviceGetComputeInstanceId(instance)
            gpu.older_names[f"MIG-{gpu.uuid}/{outer}/{inner}"] = gpu.parts[-1]
    return gpu
