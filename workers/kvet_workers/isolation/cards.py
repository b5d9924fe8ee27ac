"""The host's GPUs, as NVML sees them. Nothing here starts CUDA."""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version

import pynvml

from kvet_schemas.workers import Load

log = logging.getLogger(__name__)

_NOT_TOLD = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_NO_PERMISSION)
_THROTTLES = {
    pynvml.nvmlClocksThrottleReasonSwPowerCap: "its power cap",
    pynvml.nvmlClocksThrottleReasonHwSlowdown: "a hardware slowdown",
    pynvml.nvmlClocksThrottleReasonSwThermalSlowdown: "heat",
    pynvml.nvmlClocksThrottleReasonHwThermalSlowdown: "heat",
    pynvml.nvmlClocksThrottleReasonHwPowerBrakeSlowdown: "a power brake",
}


@dataclass(frozen=True)
class Card:
    uuid: str
    minor: int | None
    driver: str

    def load(self) -> Load | None:
        """None where the driver does not tell. Raises NVMLError if the card does not answer."""
        try:
            handle = pynvml.nvmlDeviceGetHandleByUUID(self.uuid)
            busy = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100
            return Load(busy=min(busy, 1), memory_bytes=pynvml.nvmlDeviceGetMemoryInfo(handle).used)
        except pynvml.NVMLError as error:
            if error.value in _NOT_TOLD:
                return None
            raise

    def disturbances(self, own_processes: int) -> list[str]:
        """What may be spoiling timings right now."""
        notes = []
        with suppress(pynvml.NVMLError):
            handle = pynvml.nvmlDeviceGetHandleByUUID(self.uuid)
            reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)
            notes += [
                f"the card was throttled by {why}"
                for bit, why in _THROTTLES.items()
                if reasons & bit
            ]
            # Counted, not matched: inside a container NVML gives the host's process ids.
            others = len(pynvml.nvmlDeviceGetComputeRunningProcesses(handle)) - own_processes
            if others > 0:
                notes.append(f"other processes on the card: {others}")
        return notes


def visible_cards() -> list[Card]:
    """Those that this Python's torch can use."""
    return [] if version("torch").endswith("+cpu") else allowed_cards()


def allowed_cards() -> list[Card]:
    """Those that CUDA_VISIBLE_DEVICES allows."""
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError:
        return []
    cards = {}
    for index in range(count):
        try:
            cards[index] = _card(index)
        except pynvml.NVMLError as error:
            log.warning("GPU %d does not answer, and is left out: %s", index, error)
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return list(cards.values())
    names = [name.strip() for name in chosen.split(",") if name.strip()]
    return [
        card
        for name in names
        for index, card in cards.items()
        if name == str(index) or card.uuid.startswith(name)
    ]


def _card(index: int) -> Card:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    try:
        minor = pynvml.nvmlDeviceGetMinorNumber(handle)
    except pynvml.NVMLError:
        minor = None
    return Card(pynvml.nvmlDeviceGetUUID(handle), minor, pynvml.nvmlSystemGetDriverVersion())
