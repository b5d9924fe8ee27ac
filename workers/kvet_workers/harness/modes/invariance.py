"""The claim `batch_invariant`: a row's outputs have the same bits in any batch.

Some of the case's rows run again as a smaller batch. Wherever the reference gives them the same
result as before, the candidate must too.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import zip_longest

import torch
from torch import Tensor

from kvet_workers.harness.faults import Fault, Skip
from kvet_workers.harness.hooks.observer import Observer
from kvet_workers.harness.inputs import tensors
from kvet_workers.harness.inputs.tensors import Tensors
from kvet_workers.harness.modes.causes import writer_of
from kvet_workers.harness.numerics.bits import difference
from kvet_workers.harness.numerics.oracle import Results
from kvet_workers.harness.trial import Run, Trial

Cut = Callable[[Tensor, Tensor], Tensor]  # takes from a tensor a part that is shaped like another
# A half-precision output shows another order of sums in few elements, so many rows are tried.
MOST_PIECES = 24


def check(trial: Trial, whole: Run, observer: Observer) -> None:
    exact, compared = _exact(trial), False
    for case in trial.check.parts:
        with suppress(Skip):  # that smaller case cannot be made
            small = trial.on(case).arguments
            for rows, cut in _pieces(whole.inputs, small.tensors):
                part = trial.on(case)
                part.arguments = replace(small, tree=small.holding(list(rows.values())))
                if not _compare(trial, whole, observer, exact, part, cut):
                    break
                compared = True
    if trial.check.parts and not compared:
        trial.record.note("not checked: `batch_invariant`, as the reference mixes the rows")


def _compare(
    trial: Trial, whole: Run, observer: Observer, exact: Results, part: Trial, cut: Cut
) -> bool:
    """Whether anything could be compared."""
    keys = [key for key, truth in _exact(part).items() if _agree(exact[key], truth, cut)]
    if not keys:
        return False
    watcher = Observer()
    try:
        alone = part.forward(part.prepare(), observer=watcher)
    except Fault as raised:
        if raised.kind == "refused":
            return False
        raise
    for key in keys:
        if told := difference(cut(whole.results[key], alone.results[key]), alone.results[key]):
            sizes = [*part.case.shape], [*trial.case.shape]
            message = (
                f"`batch_invariant` does not hold: for the same rows in a batch of the shape "
                f"{sizes[0]}, not {sizes[1]}, {key} {told}"
            )
            fault = Fault("not_batch_invariant", message, argument=key.name)
            fault.location, fault.launch = writer_of(trial, whole, key, observer)
            raise _with_cause(fault, observer, watcher)
    return True


def _pieces(whole: Tensors, small: Tensors) -> Iterator[tuple[Tensors, Cut]]:
    """Tensors for the smaller case, with values of the whole one."""
    if small.keys() != whole.keys():
        return
    first = next(iter(whole))
    sizes = whole[first].shape[:1], small[first].shape[:1]
    batched = [
        name
        for name, tensor in whole.items()
        if (tensor.shape[:1], small[name].shape[:1]) == sizes
        and tensor.shape[1:] == small[name].shape[1:]
    ]
    integers = [name for name, tensor in whole.items() if not tensor.is_floating_point()]
    caches = [n for n, t in whole.items() if n not in batched and t.shape != small[n].shape]
    if first in batched and {*integers} <= {*batched} and (caches or not integers):
        # The rows get a new place too. A cache that their integers point into stays whole.
        base, names, count = whole, batched, sum(sizes[0]) // max(sum(sizes[1]), 1)
    else:
        # Lengths and indices must fit the smaller case, which draws the first of the same ones.
        base, count = small, 1
        names = [
            name for name in whole if name not in integers and _holds(whole[name], small[name])
        ]
    for index in range(count)[:MOST_PIECES]:
        cut = partial(_piece, index)
        yield base | {name: _filled(small[name], whole[name], cut) for name in names}, cut


def _filled(like: Tensor, whole: Tensor, cut: Cut) -> Tensor:
    offset = int(like.storage_offset())
    return tensors.laid_out(cut(whole, like).contiguous(), like.stride(), offset)


def _piece(index: int, tensor: Tensor, like: Tensor) -> Tensor:
    for axis, size in enumerate(like.shape):
        tensor = tensor.narrow(axis, min(index * size, tensor.shape[axis] - size), size)
    return tensor


def _holds(tensor: Tensor, like: Tensor) -> bool:
    return tensor.dim() == like.dim() and all(map(int.__ge__, tensor.shape, like.shape))


def _agree(whole: Tensor, part: Tensor, cut: Cut) -> bool:
    if not part.numel() or not _holds(whole, part):
        return False
    # Float64 itself may sum a smaller batch in another order.
    return torch.allclose(cut(whole, part).double(), part.double(), 1e-9, 1e-12, equal_nan=True)


def _exact(trial: Trial) -> Results:
    return trial.expectation.reference_call(trial.arguments.tensors, {}, []).exact()


def _with_cause(fault: Fault, whole: Observer, part: Observer) -> Fault:
    """Blames the first launch that the batch's size changes."""
    forward = [launch for launch in whole.launches if not launch.in_backward]
    for large, small in zip_longest(forward, part.launches):
        if not large or not small or large.name != small.name:
            fault.location, fault.launch = (large or small).site, None
            fault.hint = "The two batches run different kernels."
            break
        if changed := [n for n, value in large.constants.items() if small.constants[n] != value]:
            fault.location, fault.launch = large.site, None
            told = (f"`{n}` is {small.constants[n]}, not {large.constants[n]}" for n in changed)
            fault.hint = f"In the smaller batch {', and '.join(told)}, so sums go in another order."
            break
    return fault
