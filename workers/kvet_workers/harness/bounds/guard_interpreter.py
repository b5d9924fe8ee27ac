"""The bounds guard in Triton's interpreter."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime.interpreter import TensorHandle
from triton.runtime.interpreter import interpreter_builder as builder

from kvet_workers.harness import places
from kvet_workers.harness.bounds.model import (
    ADDRESS_BITS,
    EVERY_SITE,
    TAG_SHIFT,
    Experiment,
    Extent,
    Sightings,
    Site,
    Violation,
)
from kvet_workers.harness.hooks.launches import Launch, interpreter_in_charge
from kvet_workers.harness.hooks.patching import patched

Array = np.ndarray[Any, Any]


def run(
    launch: Launch, extents: list[Extent], experiment: Experiment, sightings: Sightings
) -> Violation | None:
    interpreter = interpreter_in_charge()
    interpreter.front_end.check(launch.kernel, {**launch.kwargs, **launch.arguments})
    guard = _Guard(extents, experiment, sightings, sightings.dropped_in(launch.constants))
    tags = {extent.name: extent.tag << TAG_SHIFT for extent in extents}
    plain_load = TritonSemantic.load

    def load(semantic: Any, pointer: Any, mask: Any, other: Any, *rest: Any) -> Any:
        # The builder cannot tell: a lone zero is false, and reaches it as no `other` at all.
        guard.padded = other is not None
        return plain_load(semantic, pointer, mask, other, *rest)

    with (
        patched(TritonSemantic, load=load),
        patched(
            builder,
            create_masked_load=guard.load,
            create_masked_store=guard.store,
            create_atomic_rmw=guard.read_modify_write,
            create_atomic_cas=guard.compare_and_swap,
            create_ptr_to_int=lambda pointers, dtype: builder.create_bitcast(
                _bare(pointers), dtype
            ),
        ),
    ):
        interpreter.execute(launch.kernel, launch.arguments, launch.grid, tags)
    # With atomics, programs may be taking turns properly.
    if not guard.saw_atomic:
        sightings.foreign |= guard.foreign
    return guard.violation


def _bare(pointers: Any) -> Any:
    return TensorHandle(pointers.data & np.uint64(ADDRESS_BITS), pointers.dtype)


class _Guard:
    def __init__(
        self,
        extents: list[Extent],
        experiment: Experiment,
        sightings: Sightings,
        dropped: set[Site],
    ) -> None:
        self._dropped = dropped
        self._extents = {extent.tag: extent for extent in extents}
        self._experiment, self._sightings = experiment, sightings
        self._load: Callable[..., Any] = builder.create_masked_load
        self._store: Callable[..., Any] = builder.create_masked_store
        self._read_modify_write: Callable[..., Any] = builder.create_atomic_rmw
        self._compare_and_swap: Callable[..., Any] = builder.create_atomic_cas
        self._writers: dict[int, Array] = {}  # by tag, the last program to store each element
        self._before: dict[int, Array] = {}  # by tag, the bytes as they were at launch
        self.violation: Violation | None = None
        self.foreign: set[Site] = set()
        self.saw_atomic = self.padded = False

    def load(self, pointers: Any, mask: Any, other: Any, *rest: Any, **options: Any) -> Any:
        site, allowed, reached = self._admit(pointers, mask.data, "load")
        dtype = pointers.get_element_ty()
        unpadded = other is None and not self.padded and not np.all(mask.data)
        if unpadded and dtype.is_standard_floating():
            self._sightings.unpadded.add(site)
            if self._experiment.poison in (EVERY_SITE, site):
                other = _nans(pointers.data.shape, dtype)
        bare = _bare(pointers)
        volatile = options.get("is_volatile", rest[-1] if rest else False)
        for extent, lanes, index in reached:
            if extent.tag in self._writers and not volatile:
                foreign = ~np.isin(self._writers[extent.tag][index], (-1, self._program))
                if foreign.any():
                    self.foreign.add(site)
                if self._experiment.stale == site:
                    moved = self._before[extent.tag].ctypes.data - extent.tensor.data_ptr()
                    bare.data[lanes] += (foreign * moved).astype(np.uint64)
        return self._load(bare, allowed, other, *rest, **options)

    def store(self, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        _, allowed, reached = self._admit(pointers, mask.data, "store")
        for extent, _, index in reached:
            if extent.tag not in self._writers:
                self._writers[extent.tag] = np.full(extent.elements, -1, np.int32)
                if self._experiment.stale:
                    self._before[extent.tag] = _bytes_of(extent)
            self._writers[extent.tag][index] = self._program
        value = _bare(value) if value.dtype.scalar.is_ptr() else value
        return self._store(_bare(pointers), value, allowed, *rest)

    def read_modify_write(self, kind: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        self.saw_atomic = True
        allowed = self._admit(pointers, mask.data, "atomic")[1]
        return self._read_modify_write(kind, _bare(pointers), value, allowed, *rest)

    def compare_and_swap(self, pointers: Any, expected: Any, value: Any, *rest: Any) -> Any:
        self.saw_atomic = True
        allowed = self._admit(pointers, np.ones(pointers.data.shape, bool), "atomic")[1]
        if not allowed.data.all():
            return expected  # looks like success, so that a spin lock lets the kernel end
        return self._compare_and_swap(_bare(pointers), expected, value, *rest)

    @property
    def _program(self) -> int:
        (x, y, z), (width, height, _) = builder.grid_idx, builder.grid_dim
        return int(x + width * (y + height * z))

    def _admit(
        self, pointers: Any, mask: Array, operation: str
    ) -> tuple[Site, Any, list[tuple[Extent, Array, Array]]]:
        """The site, the mask without bad lanes, and for each argument its lanes and elements."""
        mask = np.broadcast_to(mask, pointers.data.shape).astype(bool)
        frame = places.calling_frame()
        filename, line = (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)
        site = Site.of(filename, line, operation)
        width = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
        tagged = pointers.data.astype(np.int64)
        tags, allowed, reached = tagged >> TAG_SHIFT, np.zeros_like(mask), []
        for tag in np.unique(tags[mask]).tolist():
            lanes = mask & (tags == tag)
            if extent := self._extents.get(tag):
                size = extent.tensor.element_size()
                offset = (tagged & ADDRESS_BITS) - extent.tensor.data_ptr()
                lanes &= (offset >= 0) & (offset + width <= extent.elements * size)
                if extent.owned is not None:
                    lanes[lanes] = extent.owned.numpy()[offset[lanes] // size]
                reached.append((extent, lanes, offset[lanes] // size))
            elif tag == 0:
                self._sightings.unfollowed.add(site)
            else:
                continue  # an offset so wild that it reached the tag
            allowed |= lanes
        if self.violation is None and site not in self._dropped and (bad := mask & ~allowed).any():
            self.violation = Violation(site, int(tagged[bad].min()), list(builder.grid_idx))
        return site, TensorHandle(allowed, tl.int1), reached


def _nans(shape: tuple[int, ...], dtype: Any) -> Any:
    nans = TensorHandle(np.full(shape, np.nan, np.float32), tl.float32)
    return builder.cast_impl(nans, dtype)


def _bytes_of(extent: Extent) -> Array:
    flat = extent.tensor.detach().as_strided((extent.elements,), (1,))
    return flat.view(torch.uint8).numpy().copy()
