"""The host's GPUs, as NVML sees them. Nothing here starts CUDA."""

import os
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version

import pynvml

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
    """Those that CUDA_VISIBLE_DEVICES allows, if torch was built to use them."""
    if version("torch").endswith("+cpu"):
        return []
    try:
        pynvml.nvmlInit()
        cards = [_card(index) for index in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError:
        return []
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return cards
    names = [name.strip() for name in chosen.split(",") if name.strip()]
    return [
        card
        for name in names
        for index, card in enumerate(cards)
        if name == str(index) or card.uuid.startswith(name)
    ]


def _card(index: int) -> Card:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    try:
        minor = pynvml.nvmlDeviceGetMinorNumber(handle)
    except pynvml.NVMLError:
        minor = None
    return Card(pynvml.nvmlDeviceGetUUID(handle), minor, pynvml.nvmlSystemGetDriverVersion())
