"""Judges against a problem's reference, which nobody wrote for float64 or for small memory.

It tries three ways, in this order: float64 in chunks, where the rows of a large case are found to
be independent; float64 whole; and the reference's own dtypes, where that does not fit in memory,
raises, or would fail PyTorch itself.
"""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from kvet_workers.harness.faults import Skip
from kvet_workers.harness.inputs.tensors import same_values
from kvet_workers.harness.numerics import oracle
from kvet_workers.harness.numerics.oracle import Key, Miss, Oracle, ReferenceCall, Results
from kvet_workers.harness.numerics.proof import Proof
from kvet_workers.harness.numerics.rounding import TF32_ROUNDOFF

# Without float64, nothing tells whose rounding a nearer miss is.
CLEAR_MISS = 8
_NARROW = "not judged in float64, but against the reference in its own dtypes"


class ProblemOracle(Oracle):
    def __init__(self, call: ReferenceCall, least_roundoff: float, is_large: bool) -> None:
        super().__init__(_with_its_rows(call) if is_large else call, least_roundoff)
        self._admits_pytorch: dict[float, bool] = {}  # by roundoff

    @cached_property
    def open_elements(self) -> Results:
        return {} if self.caveat else super().open_elements

    def misses(self, got: Results) -> list[Miss]:
        if not self.caveat:
            with suppress(Skip, RuntimeError):
                if (found := self._wide_misses(got)) is not None:
                    return found
            self.caveat, self._exact, self._moves = _NARROW, None, {}
        return self._narrow_misses(got)

    def _wide_misses(self, got: Results) -> list[Miss] | None:
        """None if PyTorch's own results would be wrong too."""
        if not (found := super().misses(got)):
            return []
        plain = self.call.plain(nullcontext())
        if not (found := [miss for miss in found if not _is_only_rounding(miss, plain)]):
            return []
        if self.roundoff not in self._admits_pytorch:
            own = super().misses(plain)
            self._admits_pytorch[self.roundoff] = all(_is_only_rounding(m, plain) for m in own)
        return found if self._admits_pytorch[self.roundoff] else None

    def _narrow_misses(self, got: Results) -> list[Miss]:
        survey, self.proofs = _Survey(), {}
        plain = self.call.plain(survey)
        judge, is_near = self.coarser(TF32_ROUNDOFF if survey.multiplies else 0), False
        for key, tensor in got.items():
            for start, own, other in _chunks(tensor, plain[key]):
                proofs: dict[Key, Proof] = {}
                for miss in judge._beyond({key: own}, {key: other}, {}, proofs):
                    if miss.excess.max() > CLEAR_MISS:
                        return [replace(miss, start=start)]
                    is_near = True
                self._add_proofs(proofs)
        if is_near:
            raise Skip(f"{_NARROW}, whose own rounding may explain how far apart they are")
        return []


class _Survey(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.peak, self.multiplies = 0, False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        self.multiplies |= func.overloadpacket in flop_registry or "rnn" in func.__name__
        made = [] if func.is_view else tree_leaves(result)
        self.peak = max([self.peak, *(leaf.numel() for leaf in made if isinstance(leaf, Tensor))])
        return result


def _is_only_rounding(miss: Miss, plain: Results) -> bool:
    """As is a result that is zero in truth, such as a mean after a norm."""
    if miss.start or not plain[miss.key].is_floating_point():
        return False
    size = plain[miss.key].double().abs().max()
    return bool(miss.exact.abs().max() < size / 2**20 and miss.got.abs().max() <= size * 2**6)


def _chunks(got: Tensor, plain: Tensor) -> Iterator[tuple[list[int] | None, Tensor, Tensor]]:
    if got.numel() <= oracle.CHUNK_ELEMENTS:
        yield None, got, plain
        return
    step = max(oracle.CHUNK_ELEMENTS * len(got) // got.numel(), 1)
    for start in range(0, len(got), step):
        part = slice(start, start + step)
        yield [start, *[0] * (got.dim() - 1)], got[part], plain[part]


def _with_its_rows(call: ReferenceCall) -> ReferenceCall:
    """With the inputs whose rows each give one row of every result, if there are any."""
    if not all(tensor.is_floating_point() for tensor in call.inputs.values()):
        return call  # an index into a few of the rows would fault
    survey = _Survey()
    whole = call.plain(survey)
    lengths = {len(tensor) if tensor.dim() else 0 for tensor in whole.values()}
    if len(lengths) > 1 or (length := lengths.pop()) < 3:
        return call
    ends = {key: tensor[[0, length - 1]] for key, tensor in whole.items()}
    del whole
    names = [name for name, t in call.inputs.items() if t.dim() and len(t) == length]
    for split in filter(None, [names, names[:1]]):
        with suppress(Skip, RuntimeError):
            if _are_independent(call, split, length, ends):
                return replace(call, axis=0, split=split, peak=survey.peak)
    return call


def _are_independent(call: ReferenceCall, split: list[str], length: int, ends: Results) -> bool:
    """A row's bits stay when another row changes, and it is near what it is in the whole."""

    def on(*rows: int) -> Results:
        inputs = {name: t[[*rows]] if name in split else t for name, t in call.inputs.items()}
        return replace(call, inputs=inputs).plain(nullcontext())

    middle, last = length // 2, length - 1
    both, first_kept, last_kept = on(0, last), on(0, middle), on(middle, last)
    return all(
        both[key].shape == end.shape
        and same_values(both[key][0], first_kept[key][0])
        and same_values(both[key][1], last_kept[key][1])
        and bool(both[key].double().dist(end.double()) <= end.double().norm() / 50)
        for key, end in ends.items()
    )
