"""A program that prints the UUID of each GPU in CUDA's own order. It needs only the driver."""

import ctypes
import sys
import uuid


def main() -> None:
    cuda, count, device = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int()
    found = ctypes.create_string_buffer(16)
    _require(cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)))
    for number in range(count.value):
        _require(cuda.cuDeviceGet(ctypes.byref(device), number))
        # Of a MIG device, this first version of the call gives the whole GPU's.
        _require(cuda.cuDeviceGetUuid(found, device))
        sys.stdout.write(f"GPU-{uuid.UUID(bytes=found.raw)}\n")


def _require(status: int) -> None:
    if status:
        sys.exit(f"CUDA's error {status}")


if __name__ == "__main__":
    main()
