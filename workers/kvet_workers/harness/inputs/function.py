"""The input source of an op whose inputs come from a function."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from kvet_schemas import limits
from kvet_workers.harness import places
from kvet_workers.harness.faults import BadInput, Impossible, Skip, TooBig
from kvet_workers.harness.hooks import errors
from kvet_workers.harness.inputs import tensors, trees
from kvet_workers.harness.inputs.arguments import Arguments, Independence
from kvet_workers.harness.inputs.draw import Draw

if TYPE_CHECKING:
    from kvet_workers.commands import Assignment, Case

ROLE = "the input function"
# A coin that is tossed once in each call comes down the same in all of these once in 128 jobs.
REPEATS = 8


class FunctionSource:
    def __init__(
        self,
        assignment: Assignment,
        function: Callable[[Draw], Any],
        watched: Callable[[str, Case], AbstractContextManager[None]],
    ) -> None:
        """`watched` notices a hang in the op's own code."""
        self._assignment, self._function, self._watched = assignment, function, watched

    def arguments(self, case: Case, variant: int) -> Arguments:
        return self.drawn(self.draw_for(case, variant), case)

    def draw_for(self, case: Case, variant: int = 0, most: int = limits.ELEMENTS) -> Draw:
        return Draw(case, self._assignment.device, self._assignment.seed, variant, most)

    def require_repeatable(self, case: Case) -> None:
        """A failure could be neither shrunk nor replayed otherwise."""
        settled = _Settled()
        first = self.drawn(self.draw_for(case), case, settled)
        for _ in range(REPEATS - 1):
            if (name := _first_difference(first, self.arguments(case, 0))) is not None:
                raise self._mistake(
                    f"is not repeatable: with the same draws, `{name}` came out differently. "
                    "Take random numbers from `draw`, or pass `generator=draw.generator`",
                    settled.unseeded,
                )

    def independence(self, case: Case, arguments: Arguments) -> Independence | None:
        for dim in self._assignment.op.independent:
            try:
                small = self.arguments(dataclasses.replace(case, dims={**case.dims, dim: 1}), 0)
            except Skip:
                continue
            if small.constants != arguments.constants:
                continue  # the reference would be told the size of the whole
            shapes = {n: (t.shape, small.tensors[n].shape) for n, t in arguments.tensors.items()}
            moved = {name: pair for name, pair in shapes.items() if pair[0] != pair[1]}
            size = case.dims.get(dim)
            if moved and all(a[0] == size and a[1:] == b[1:] for a, b in moved.values()):
                return Independence(list(moved), [next(iter(moved.values()))[0][0]])
        return None

    def dynamic_axes(self, case: Case, name: str, neighbour: Arguments | None) -> dict[int, bool]:
        if neighbour is None:
            return {}
        return dict.fromkeys(range(neighbour.tensors[name].dim()), False)

    def drawn(self, draw: Draw, case: Case, settled: _Settled | None = None) -> Arguments:
        with self._blamed(case, draw), torch.enable_grad(), settled or _Settled():
            returned = self._function(draw)
        if not isinstance(returned, dict) or not all(isinstance(key, str) for key in returned):
            what = "keys that are not names" if isinstance(returned, dict) else _type_of(returned)
            raise self._mistake(f"returns {what}, not a dict of keyword arguments")
        whole = Arguments(dict(returned), [])
        if not whole.tensors:
            raise self._mistake("returns no tensor")
        trained = [name for name, tensor in whole.tensors.items() if tensor.requires_grad]
        tree = trees.mapped(lambda v: v.detach() if isinstance(v, Tensor) else v, whole.tree)
        return Arguments(tree, trained)

    @contextmanager
    def _blamed(self, case: Case, draw: Draw) -> Iterator[None]:
        try:
            with self._watched(ROLE, case):
                yield
        except (Impossible, TooBig) as unfit:
            unfit.args = (f"{unfit}{at(errors.location(unfit))}",)
            raise
        except (Exception, SystemExit) as error:
            if errors.is_out_of_memory(error):
                raise TooBig("the case is too big for this device's free memory") from error
            cause = f"raised {errors.summary(error)}"
            layouts = {tensor.layout for tensor in case.inputs.values() if tensor}
            if layouts - {None, "contiguous"}:  # as `view` does
                raise Impossible(f"{ROLE} does not take this layout: it {cause}") from error
            drawn = [f"{n}={value}" for n, (value, _) in (draw.sizes | draw.options).items()]
            cause += f", with {', '.join(drawn)}" if drawn else ""
            raise self._mistake(cause, errors.location(error)) from error

    def _mistake(self, cause: str, place: places.Place | None = None) -> BadInput:
        return BadInput(f"{ROLE} {cause}{at(place or places.definition(self._function))}")


def at(place: places.Place | None) -> str:
    """Where a mistake in the op's own code lies, to end its message with."""
    return f" (at {place}: {place.source})" if place else ""


class _Settled(TorchDispatchMode):
    """Fills fresh memory, which is then the same in each call. Notes where chance comes in."""

    def __init__(self) -> None:
        super().__init__()
        self.unseeded: places.Place | None = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        if is_random and not any(isinstance(v, torch.Generator) for v in (*args, *kwargs.values())):
            self.unseeded = self.unseeded or places.caller()
        if func.overloadpacket.__name__ in tensors.ALLOCATIONS:
            # An element of an output buffer that nothing writes then shows.
            tensors.storage_of(result).fill_(torch.nan if result.is_floating_point() else 0)
        return result


def _first_difference(first: Arguments, second: Arguments) -> str | None:
    for own, other in zip([*first.constants, ""], [*second.constants, ""], strict=False):
        if own != other:
            return (own or other).partition("=")[0]
    pairs = ((name, tensor, second.tensors[name]) for name, tensor in first.tensors.items())
    return next((name for name, a, b in pairs if not tensors.same_values(a, b)), None)


def _type_of(value: object) -> str:
    return "None" if value is None else f"a {type(value).__name__}"
