"""Launches a kernel's guarded twin on the GPU, and reads what the guard recorded."""

from typing import Any

import torch
from triton.runtime.errors import TritonError
from triton.runtime.jit import JITFunction

from kvet_workers.harness import watchdog
from kvet_workers.harness.bounds import guard_compiler
from kvet_workers.harness.bounds import guard_device as layout
from kvet_workers.harness.bounds.model import Experiment, Extent, Sightings, Site, Violation
from kvet_workers.harness.hooks import errors
from kvet_workers.harness.hooks.launches import Launch

_launch = JITFunction.run  # as it is before anything intercepts it


class Unguardable(Exception):
    """The kernel cannot take the guard. Nothing has run."""


def compile_twin(launch: Launch, extents: list[Extent], table: torch.Tensor) -> tuple[Any, Any]:
    tags = tuple(extent.name for extent in extents)
    if launch.kernel.is_gluon():
        raise Unguardable("it is written in Gluon")
    twin = guard_compiler.twin_of(launch.kernel, launch.kernel.fn.__code__.co_filename, tags)
    try:
        with guard_compiler.guarding(tags):
            compiled = _launch(
                twin, table, *launch.args, grid=None, warmup=True, **_options(launch)
            )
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
    table = torch.zeros(layout.LENGTH, dtype=torch.int64, device="cuda")
    head = _head(extents, experiment)
    table[: len(head)] = torch.tensor(head)
    for dropped in sightings.dropped_in(launch.constants):
        table[layout.DROPPED.value + dropped % layout.SITE_SLOTS.value] = int(dropped)
    twin, compiled = compile_twin(launch, extents, table)
    try:
        compiled._init_handles()
    except TritonError as error:
        raise Unguardable(f"it does not fit with the guard: {errors.summary(error)}") from error
    for hook in launch.kernel.pre_run_hooks:
        hook(*launch.args, **launch.kwargs)
    _launch(twin, table, *launch.args, grid=launch.grid, warmup=False, **_options(launch))
    watchdog.progress(launch.definition)
    words = table[: layout.LOG.value].tolist()
    watchdog.progress()
    sightings.unfollowed |= _sites(words, layout.UNFOLLOWED.value)
    sightings.unpadded |= _sites(words, layout.UNPADDED.value)
    if not (logged := words[layout.LOGGED.value]):
        return None
    entries = table[layout.LOG.value :].view(-1, 5)[:logged].tolist()
    site, pointer, *program = min(entries, key=lambda entry: entry[2:])
    return Violation(Site(site), pointer, program[::-1])


def _options(launch: Launch) -> dict[str, Any]:
    is_argument = "num_stages" in launch.kernel.arg_names
    return launch.kwargs if is_argument else launch.kwargs | {"num_stages": 1}


def _head(extents: list[Extent], experiment: Experiment) -> list[int]:
    head = [0] * layout.EXTENTS.value
    head[layout.LOWEST_PROGRAM.value] = layout.NOTHING.value
    head[layout.POISON.value] = experiment.poison
    head += [0, layout.NOTHING.value, 0, 0]  # a pointer with no tag may go anywhere
    for extent in extents:
        size = extent.tensor.element_size()
        owned = 0 if extent.owned is None else extent.owned.data_ptr()
        head += [extent.tensor.data_ptr(), extent.elements * size, owned, size.bit_length() - 1]
    return head


def _sites(words: list[int], start: int) -> set[Site]:
    return {Site(word) for word in words[start : start + layout.SITE_SLOTS.value] if word}
