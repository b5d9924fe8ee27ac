"""Saves the tensors of a real call, so that they can be a case."""

import json
import os

import torch
from safetensors.torch import save_file
from torch import Tensor

from kvet_schemas.captures import METADATA_KEY
from kvet_schemas.ops import GRAD

# A kernel can tell no more of an address than how it is aligned.
_ALIGNMENT_BYTES = 256


def capture(path: str | os.PathLike[str], /, **values: Tensor | float | bool | None) -> None:
    """Writes a safetensors file that keeps each tensor's strides and alignment.

    The names are the op's inputs and scalars, and `grad` for the incoming gradient.
    """
    tensors = {name: value for name, value in values.items() if isinstance(value, Tensor)}
    plain = {name: value for name, value in values.items() if name not in tensors}
    if plain.get(GRAD, 0) is None:  # as before any backward; it is then generated
        del plain[GRAD]
    for name, value in plain.items():
        if not isinstance(value, int | float | None):
            raise TypeError(f"`{name}` is a {type(value).__name__}, not a tensor, number or None")
    layouts = {
        name: {
            "strides": tensor.stride(),
            "offset": tensor.storage_offset() % (_ALIGNMENT_BYTES // tensor.element_size()),
        }
        for name, tensor in tensors.items()
    }
    dense = {
        name: torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())
        for name, tensor in tensors.items()
    }
    save_file(dense, path, {METADATA_KEY: json.dumps({"layouts": layouts, "values": plain})})
