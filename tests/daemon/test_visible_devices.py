"""CUDA_VISIBLE_DEVICES is read as CUDA reads it. NVML and CUDA's driver are stand-ins."""

import shutil
import subprocess
from types import SimpleNamespace

import pynvml
import pytest

from kvet_workers.isolation.cards import allowed_cards

A, B, C = (
    f"GPU-{start}-0000-0000-0000-000000000000" for start in ("aa0a0000", "aabb0000", "c" * 8)
)
# A driver whose fastest GPU is C, and whose next is A.
DRIVER = """
#include <stdlib.h>
#include <string.h>
int cuInit(int flags) { return getenv("CUDA_VISIBLE_DEVICES") != 0; }
int cuDeviceGetCount(int *count) { *count = 3; return 0; }
int cuDeviceGet(int *device, int number) { *device = number; return 0; }
int cuDeviceGetUuid(char *uuid, int device) {
    unsigned char all[3][16] = {{0xcc, 0xcc, 0xcc, 0xcc}, {0xaa, 0x0a}, {0xaa, 0xbb}};
    memcpy(uuid, all[device], 16);
    return 0;
}
"""


def gpu(uuid, bus, minor):
    return {"UUID": uuid, "Name": "H", "PciInfo": SimpleNamespace(busId=bus), "MinorNumber": minor}


@pytest.fixture
def host(monkeypatch):
    """Each device is a dict of NVML's answers. NVML's order is not that of the buses."""
    gpus = [gpu(B, "00000000:3B:00.0", 5), gpu(A, "00000000:1A:00.0", 4)]
    gpus.append(gpu(C, "00000000:C1:00.0", 6))

    def answer(device, question):
        found = device.get(question, pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED))
        if isinstance(found, Exception):
            raise found
        return found

    def by_uuid(uuid):
        devices = [*gpus, *(part for g in gpus for key, part in g.items() if isinstance(key, int))]
        return next(device for device in devices if device["UUID"] == uuid)

    calls = {
        "nvmlInit": lambda: None,
        "nvmlSystemGetDriverVersion": lambda: "580",
        "nvmlDeviceGetCount": lambda: len(gpus),
        "nvmlDeviceGetHandleByIndex": gpus.__getitem__,
        "nvmlDeviceGetHandleByUUID": by_uuid,
        "nvmlDeviceGetMigDeviceHandleByIndex": answer,
    }
    for name in filter(lambda name: name.startswith("nvmlDeviceGet"), dir(pynvml)):
        question = name.removeprefix("nvmlDeviceGet")
        calls.setdefault(name, lambda device, question=question: answer(device, question))
    for name, call in calls.items():
        monkeypatch.setattr(pynvml, name, call)
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)
    return {device["UUID"]: device for device in gpus}


@pytest.fixture
def slots(host, monkeypatch):
    def under(chosen):
        if chosen is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", chosen)
        return [card.uuid for card in allowed_cards()]

    return under


@pytest.fixture
def with_mig(host):
    refusal = pynvml.NVMLError(pynvml.NVML_ERROR_INVALID_ARGUMENT)
    host[B] |= {"MigMode": [1, 1], "MaxMigDeviceCount": 7, "CurrentClocksThrottleReasons": 4}
    for index, uuid in [(0, "MIG-11"), (2, "MIG-22")]:
        host[B][index] = {"UUID": uuid, "GpuInstanceId": index + 1, "ComputeInstanceId": 0}
        host[B][index] |= {"UtilizationRates": refusal, "ComputeRunningProcesses": [1, 2]}


@pytest.mark.parametrize(
    ("chosen", "expected", "warns"),
    [
        (None, [A, B, C], False),
        ("", [], False),
        ("-1", [], False),
        ("2, 0", [C, A], False),
        ("0,2,-1,1", [A, C], False),
        ("1gpu2,02", [B, C], False),
        ("0,3,1", [A], True),
        ("0,0", [], True),
        ("all", [], True),
        (f"GPU-c,{A}", [C, A], False),
        (f"{C},GPU-aa,{B}", [C], True),
        (f"GPU-c,{C}", [], True),
        ("MIG-11", [], True),
    ],
)
def test_the_list_is_read_as_cuda_reads_it(slots, caplog, chosen, expected, warns):
    assert slots(chosen) == expected
    assert ("CUDA_VISIBLE_DEVICES" in caplog.text) == warns


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        (None, [A, "MIG-11", "MIG-22", C]),
        ("MIG-22", ["MIG-22"]),
        ("MIG-2,MIG-1", ["MIG-22", "MIG-11"]),
        (f"MIG-{B}/3/0", ["MIG-22"]),
        ("1", ["MIG-11"]),
        (B, ["MIG-11"]),
    ],
)
def test_a_mig_device_is_a_slot(slots, with_mig, chosen, expected):
    assert slots(chosen) == expected


def test_a_mig_device_has_its_gpu_s_file_and_throttles_and_does_not_seem_dead(with_mig):
    card = allowed_cards()[2]

    assert (card.uuid, card.minor, card.load()) == ("MIG-22", 5, None)
    assert card.disturbances(own_processes=1) == [
        "the card was throttled by its power cap",
        "other processes on the card: 1",
    ]


def test_a_dead_gpu_keeps_its_number(host, slots):
    host[A]["UUID"] = pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)

    assert slots("1,2") == [C]


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_among_several_models_cuda_says_which_is_first(host, slots, monkeypatch, tmp_path):
    build = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(build, input=DRIVER, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")
    host[C]["Name"] = "a faster one"

    assert slots("0,2") == [C, B]
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert slots("0,2") == [A, C]
