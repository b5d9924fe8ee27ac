"""A sum that any working device gets exactly right. It needs no compiler and no cache."""

import os

import numpy as np
import torch

_ROWS, _COLUMNS, _MODULUS = 1024, 1024, 8191


def require() -> None:
    """Ends the process unless the device works. Its last line of output then says why."""
    try:
        trouble = _trouble("cpu" if os.environ.get("TRITON_INTERPRET") else "cuda")
    except Exception as error:
        trouble = f"{type(error).__name__}: {error}".partition("\n")[0]
    if trouble:
        print(trouble, flush=True)
        os._exit(1)


def _trouble(device: str) -> str | None:
    # Whole numbers whose sums stay below 2^24, so float32 is exact in any order.
    numbers = (np.arange(_ROWS * _COLUMNS) % _MODULUS).astype(np.float32).reshape(_ROWS, _COLUMNS)
    there = torch.from_numpy(numbers).to(device)
    sums = (there * 2 + 1).sum(1).cpu().numpy()
    wrong = int((sums != (numbers * 2 + 1).sum(1, dtype=np.float64)).sum())
    return f"{wrong} of {_ROWS} sums were wrong" if wrong else None
