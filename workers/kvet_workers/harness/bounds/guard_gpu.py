"""Launches a kernel's guarded twin on the GPU, and reads what the guard recorded."""

import math
from typing import Any

import torch
from triton.runtime.errors import TritonError
from triton.runtime.jit import JITFunction

from kvet_workers.harness import watchdog
from kvet_workers.harness.bounds import guard_compiler, turns
from kvet_workers.harness.bounds import guard_table as layout
from kvet_workers.harness.bounds.model import Experiment, Extent, Sightings, Site, Violation
from kvet_workers.harness.candidate import kernel_source
from kvet_workers.harness.compiler.binaries import CHEAP_PER_THREAD, TooSlow, per_thread
from kvet_workers.harness.hooks import errors
from kvet_workers.harness.hooks.launches import Launch

# Past these, it would take long to run one program at a time.
MOST_TURNS, MOST_ELEMENTS_IN_TURN = 256, 2**22
# With 8 warps a thread can still have all of its registers.
USUAL_WARPS, MOST_WARPS = 8, 32
_launch = JITFunction.run  # as it is before anything intercepts it


class Unguardable(Exception):
    """The kernel cannot take the guard. Nothing has run."""


def compile_twin(launch: Launch, extents: list[Extent], table: torch.Tensor) -> tuple[Any, Any]:
    tags = tuple(
        (extent.name, extent.descriptor and extent.descriptor.padding) for extent in extents
    )
    if launch.kernel.is_gluon():
        raise Unguardable("it is written in Gluon")
    filename, warps = launch.kernel.fn.__code__.co_filename, _own_warps(launch)
    twin = guard_compiler.twin_of(launch.kernel, filename, tags, warps)
    try:
        with guard_compiler.guarding(tags, warps):
            compiled = _launch(
                twin, table, *launch.args, grid=None, warmup=True, **_options(launch)
            )
    except TooSlow as slow:
        slow.is_forgone = True
        raise Unguardable(f"with the guard it takes over {slow.limit_s} s to compile") from slow
    except (TritonError, RuntimeError) as error:
        raise Unguardable(f"it does not compile with the guard: {errors.summary(error)}") from error
    if op := guard_compiler.unknown_pointer_use(compiled):
        raise Unguardable(f"it hands a pointer to {op}")
    return twin, compiled


def run(
    launch: Launch, extents: list[Extent], experiment: Experiment, sightings: Sightings
) -> Violation | None:
    if torch.cuda.is_current_stream_capturing():
        raise Unguardable("a CUDA graph is being recorded")
    guarded = _Guarded(launch, extents, experiment, sightings)
    for hook in launch.kernel.pre_run_hooks:
        hook(*launch.args, **launch.kwargs)
    sightings.can_take_turns |= guarded.can_take_turns
    if not (experiment.late and guarded.can_take_turns):
        return guarded.at_once(extents, set())
    violation, clashes = turns.run(guarded, extents, experiment.late)
    for clash in clashes:
        sightings.clashes.setdefault(clash.site, clash)
    return violation


class _Guarded:
    """A launch that can be made more than once."""

    def __init__(
        self, launch: Launch, extents: list[Extent], experiment: Experiment, sightings: Sightings
    ) -> None:
        self._launch, self._extents = launch, extents
        self._experiment, self._sightings = experiment, sightings
        self._table = torch.empty(layout.LENGTH, dtype=torch.int64, device="cuda")
        self._twin, compiled = compile_twin(launch, extents, self._table)
        try:
            compiled._init_handles()
        except TritonError as error:
            raise Unguardable(f"it does not fit with the guard: {errors.summary(error)}") from error
        self._grid, self._options = launch.sizes, _options(launch)
        self.writes_elsewhere = False
        self.can_take_turns = (
            1 < math.prod(self._grid) <= MOST_TURNS
            and sum(extent.elements for extent in extents) <= MOST_ELEMENTS_IN_TURN
            and not guard_compiler.needs_other_programs(compiled)
        )

    def at_once(self, extents: list[Extent], unlogged: set[Site]) -> Violation | None:
        self._fill(extents, unlogged, [1, 1, 1])
        self._start(self._grid)
        return self._read()

    def in_turn(self, backwards: bool) -> Violation | None:
        self._fill(self._extents, set(), self._grid)
        programs = [[*self._ids_at(place), place] for place in range(math.prod(self._grid))]
        first = self._table[layout.FIRST_PROGRAM : layout.FIRST_PLACE + 1]
        for program in torch.tensor(programs[::-1] if backwards else programs, device="cuda"):
            first.copy_(program)
            self._start([1, 1, 1])
        return self._read()

    def _fill(self, extents: list[Extent], unlogged: set[Site], grid_scale: list[int]) -> None:
        head = _head(extents, self._experiment, grid_scale)
        self._table.zero_()
        self._table[: len(head)] = torch.tensor(head)
        for site in self._sightings.dropped_in(self._launch.constants) | unlogged:
            self._table[layout.DROPPED + site % layout.SITE_SLOTS] = int(site)

    def _start(self, grid: list[int]) -> None:
        args = self._launch.args
        _launch(self._twin, self._table, *args, grid=grid, warmup=False, **self._options)

    def _read(self) -> Violation | None:
        watchdog.progress(self._launch.definition)
        try:
            words = self._table[: layout.LOG].tolist()
        except RuntimeError as error:
            if errors.is_cuda_fault(error):
                vars(error)["failed_launch"] = self._launch
            raise
        watchdog.progress()
        unfollowed = _sites(words, layout.UNFOLLOWED)
        self.writes_elsewhere |= any(site.operation != "load" for site in unfollowed)
        self._sightings.unfollowed |= unfollowed
        self._sightings.unpadded |= _sites(words, layout.UNPADDED)
        if (place := words[layout.LOWEST_PLACE]) == layout.NOTHING:
            return None
        site, complement = (
            self._table[layout.LOG :].view(-1, 2)[place % layout.LOG_ENTRIES].tolist()
        )
        return Violation(Site(site), ~complement, self._ids_at(place))

    def _ids_at(self, place: int) -> list[int]:
        across, down, _ = map(int, self._grid)
        return [place % across, place // across % down, place // across // down]


def _options(launch: Launch) -> dict[str, Any]:
    """These change no address, and make the twin quicker to compile."""
    quicker = {"num_stages": 1, "num_warps": _warps(launch)}
    return launch.kwargs | {n: v for n, v in quicker.items() if n not in launch.kernel.arg_names}


def _own_warps(launch: Launch) -> int:
    return int(launch.kwargs.get("num_warps") or 4)


def _warps(launch: Launch) -> int:
    """The guard's code grows with the elements that a thread has."""
    warps = _own_warps(launch)
    # A lone warp may do without barriers, and more warps would not fit a set number of registers.
    if warps == 1 or launch.kwargs.get("maxnreg"):
        return warps
    if per_thread(launch.constants, warps) > 2 * CHEAP_PER_THREAD:
        return MOST_WARPS
    # Programs that wait for each other must fit on the card together, and assembly sees threads.
    minds = kernel_source.may_wait(launch) or kernel_source.has_assembly(launch)
    return warps if minds or kernel_source.is_hidden(launch) else max(warps, USUAL_WARPS)


def _head(extents: list[Extent], experiment: Experiment, grid_scale: list[int]) -> list[int]:
    head = [0] * layout.EXTENTS
    head[layout.LOWEST_PLACE] = layout.NOTHING
    head[layout.POISON] = experiment.poison
    head[layout.GRID_SCALE : layout.GRID_SCALE + 3] = map(int, grid_scale)
    head += [0, layout.NOTHING, 0, 0]  # a pointer with no tag may go anywhere
    for extent in extents:
        size = extent.tensor.element_size()
        owned = 0 if extent.owned is None else extent.owned.data_ptr()
        head += [extent.tensor.data_ptr(), extent.elements * size, owned, size.bit_length() - 1]
    return head


def _sites(words: list[int], start: int) -> set[Site]:
    return {Site(word) for word in words[start : start + layout.SITE_SLOTS] if word}
