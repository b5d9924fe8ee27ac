"""The leaves of a call's results: which the reference has, and finding them in the candidate's."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import keystr

from kvet_workers.harness.candidate.call import Outcome
from kvet_workers.harness.faults import BadInput, Fault
from kvet_workers.harness.inputs import tensors, trees
from kvet_workers.harness.numerics.oracle import Key

_NUMBERS = (bool, int, float)
_UNJUDGED = (type(None), str, torch.dtype, torch.device, torch.Size)


@dataclass
class Wanted:
    key: Key
    path: trees.Path
    like: Tensor
    is_written: bool  # it lies among the arguments, not in what is returned
    is_number: bool


def wanted(outcome: Outcome, written: Collection[str]) -> list[Wanted]:
    """From the reference's outcome: all that it returns, and the `written` among its arguments."""
    returned, found = _listed(outcome.returned), []
    for path, leaf in trees.leaves(returned):
        name = f"output{keystr(path[len(returned) == 1 :])}"
        if isinstance(leaf, (Tensor, *_NUMBERS)):
            found.append(_wanted(name, path, leaf, is_written=False))
        elif not isinstance(leaf, _UNJUDGED):
            raise BadInput(
                f"the reference's `{name}` is a {type(leaf).__name__}, which cannot be judged: "
                "return tensors and numbers, in tuples, lists, dicts or dataclasses"
            )
    for path, leaf in _judgeable(outcome.written):
        if trees.named(path) in written:
            found.append(_wanted(trees.named(path), path, leaf, is_written=True))
    return found


def picked(outcome: Outcome, all_wanted: Sequence[Wanted], device: Any) -> tuple[Tensor, ...]:
    """Whatever else a candidate returns is its own affair."""
    returned = _listed(outcome.returned)
    count = max((each.path[0].idx + 1 for each in all_wanted if not each.is_written), default=0)
    if outcome.returned is None or len(returned) < count:
        # It may leave in a buffer what the reference returns.
        judged = [each.path for each in all_wanted if each.is_written]
        returned = [] if outcome.returned is None else returned
        buffers = [leaf for path, leaf in _judgeable(outcome.written) if path not in judged]
        returned += [leaf for leaf in buffers if not any(leaf is own for own in returned)]
        returned = returned or [None]
    if len(returned) < count:
        message = f"it returns {len(returned)} outputs where the reference has {count}"
        raise Fault("wrong_output", message)
    found = []
    for each in all_wanted:
        try:
            leaf = trees.at(outcome.written if each.is_written else returned, each.path)
        except LookupError:
            raise Fault("wrong_output", f"{each.key} is missing", argument=each.key.name) from None
        if not isinstance(leaf, (Tensor, *_NUMBERS) if each.is_number else Tensor):
            message = f"{each.key} is {type(leaf).__name__}, not a tensor"
            raise Fault("wrong_output", message, argument=each.key.name)
        found.append(_as_tensor(leaf, device))
    return tuple(found)


def names(arguments: dict[str, Any]) -> list[str]:
    return [trees.named(path) for path, _ in _judgeable(arguments)]


def changed(before: dict[str, Any], after: dict[str, Any]) -> Iterator[str]:
    """The leaves that a call wrote or replaced, in the copies that it was given."""
    earlier = dict(trees.leaves(before))
    for path, leaf in _judgeable(after):
        old = earlier.get(path)
        if not isinstance(leaf, Tensor) or not isinstance(old, Tensor):
            same = type(leaf) is type(old) and leaf == old
        else:  # the copy itself was its first write, and one through `.data` is not counted
            same = leaf._version == 1 and (leaf.is_meta or tensors.same_values(leaf, old))
        if not same:
            yield trees.named(path)


def _listed(returned: Any) -> list[Any]:
    """A lone result is the first of a tuple, for a candidate may return more."""
    return list(returned) if isinstance(returned, (tuple, list)) else [returned]


def _judgeable(tree: Any) -> Iterator[tuple[trees.Path, Any]]:
    return (pair for pair in trees.leaves(tree) if isinstance(pair[1], (Tensor, *_NUMBERS)))


def _wanted(name: str, path: trees.Path, leaf: Any, is_written: bool) -> Wanted:
    like = _as_tensor(leaf, "cpu")
    return Wanted(Key("output", name), path, like, is_written, like is not leaf)


def _as_tensor(leaf: Any, device: Any) -> Tensor:
    return leaf if isinstance(leaf, Tensor) else torch.full((), leaf, device=device)
