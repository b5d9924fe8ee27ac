"""Tells a case that float16 cannot hold from a kernel that overflows by its own choice.

A sum or a square can be kept in float32. But a library's matrix product takes and gives float16,
so a kernel that stores one is no worse than PyTorch.
"""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from kvet_workers.harness.faults import Skip
from kvet_workers.harness.numerics.float64 import Float64, leaves_of
from kvet_workers.harness.numerics.oracle import Arithmetic, Miss, Oracle
from kvet_workers.harness.numerics.rounding import PRODUCTS

REASON = (
    "float16 cannot hold a matrix product of the reference's on this case, so plain PyTorch "
    "overflows too"
)
_GREATEST = torch.finfo(torch.float16).max
_WATCHED = {*PRODUCTS, "addmm", "addmv", "baddbmm"}


def explains(oracle: Oracle, misses: list[Miss], autocast: Arithmetic) -> bool:
    call = oracle.call
    if call.dtype != torch.float16 or call.is_in_chunks:
        return False
    if any(miss.got[miss.wrong].isfinite().any() for miss in misses):
        return False
    with suppress(Skip):  # not every op of PyTorch's takes float16
        call.answer(products := _WatchingProducts())
        return products.are_too_great and any(
            (~plain.double().isfinite() & (oracle.exact[key].double().abs() < _GREATEST / 2)).any()
            for key, plain in call.plain(autocast).items()
        )
    return False


class _WatchingProducts(Float64):
    are_too_great = False  # a factor or a result

    def compute(self, func: Any, args: Any, kwargs: Any) -> Any:
        results = func(*args, **kwargs)
        if func.overloadpacket.__name__ in _WATCHED:
            tensors = (leaf for leaf in leaves_of([args, results]) if isinstance(leaf, Tensor))
            sizes = (tensor.nan_to_num(0, 0, 0).abs() for tensor in tensors)
            self.are_too_great |= any((size > _GREATEST).any() for size in sizes)
        return results
