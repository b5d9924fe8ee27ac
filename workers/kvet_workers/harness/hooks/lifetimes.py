"""Follows the memory that a call allocates, without keeping any of it alive."""

import gc
import types
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from kvet_workers.harness import places
from kvet_workers.harness.hooks.observer import Observer
from kvet_workers.harness.places import Place


@dataclass
class Allocation:
    memory: StorageWeakRef
    size: int  # in bytes
    place: Place | None
    argument: str | None = None  # the input that it is

    @property
    def is_alive(self) -> bool:
        return not self.memory.expired()


class Lifetimes(Observer):
    def __init__(self) -> None:
        super().__init__(poison=False)
        self.followed: dict[StorageWeakRef, Allocation] = {}

    def follow(self, tensor: Tensor, argument: str | None = None) -> None:
        storage = tensor.untyped_storage()
        if storage.nbytes() and (memory := StorageWeakRef(storage)) not in self.followed:
            place = None if argument else places.caller()
            self.followed[memory] = Allocation(memory, storage.nbytes(), place, argument)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_dispatch__(func, types, args, kwargs)
        given = {tensor.untyped_storage()._cdata for tensor in _dense((args, kwargs))}
        # `set_` gives a tensor memory that is not new, and `torch.tensor` hands its own through.
        is_fresh = func is torch.ops.aten.lift_fresh.default
        if is_fresh or not getattr(getattr(func, "_schema", None), "is_mutable", False):
            for tensor in _dense(result):
                if is_fresh or tensor.untyped_storage()._cdata not in given:
                    self.follow(tensor)
        return result


@contextmanager
def uncollected() -> Iterator[None]:
    """The collector runs only when it is told to."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def break_others_cycles() -> None:
    """PyTorch and Triton leave cycles of closures and frames, which are not the candidate's."""
    flags, before = gc.get_debug(), len(gc.garbage)
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        gc.collect(0)
    finally:
        gc.set_debug(flags)
    garbage = gc.garbage[before:]
    del gc.garbage[before:]
    unreachable = set(map(id, garbage))
    for found in garbage:
        if isinstance(found, types.FunctionType) and _is_another_s(found.__code__):
            for cell in found.__closure__ or ():
                if id(cell) in unreachable:
                    cell.cell_contents = None
        elif isinstance(found, types.FrameType) and _is_another_s(found.f_code):
            with suppress(RuntimeError):  # a suspended generator's
                found.clear()


def _is_another_s(code: types.CodeType) -> bool:
    return places.short_name(code.co_filename) is None


def _dense(tree: Any) -> list[Tensor]:
    leaves = (leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor))
    return [leaf for leaf in leaves if leaf.layout == torch.strided and not leaf.is_meta]
