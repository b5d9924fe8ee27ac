"""What a slot runs on, a GPU or a MIG device, as NVML sees it. CUDA is not started here."""

from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version

import pynvml

from kvet_schemas.workers import Load
from kvet_workers.isolation import gpus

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
    gpu: str | None = None  # the UUID of the whole GPU, which a MIG device is a part of

    def load(self) -> Load | None:
        """None where the driver does not tell. Raises NVMLError if the card does not answer."""
        try:
            handle = pynvml.nvmlDeviceGetHandleByUUID(self.uuid)
            busy = pynvml.nvmlDeviceGetUtilizationRates(self._whole()).gpu / 100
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
            reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(self._whole())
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

    def _whole(self) -> object:
        return pynvml.nvmlDeviceGetHandleByUUID(self.gpu or self.uuid)


def visible_cards() -> list[Card]:
    """Those that this Python's torch can use."""
    return [] if version("torch").endswith("+cpu") else allowed_cards()


def allowed_cards() -> list[Card]:
    """Those that CUDA_VISIBLE_DEVICES allows."""
    try:
        pynvml.nvmlInit()
        driver = pynvml.nvmlSystemGetDriverVersion()
        return [Card(part, gpu.minor, driver, gpu.uuid) for gpu, part in gpus.allowed()]
    except pynvml.NVMLError:
        return []
