"""The cases of an op whose inputs are recorded calls: those calls, and harder ones like them.

Nothing is known of the values that the op takes, so only layouts and sizes are varied.
"""

from collections.abc import Iterator
from typing import get_args

from kvet_schemas import calls
from kvet_schemas.call_sizes import CALL, sizes_of
from kvet_schemas.cases import Case, complete
from kvet_schemas.layouts import Layout, arrange
from kvet_schemas.modes import Reach
from kvet_schemas.names import SuiteName
from kvet_schemas.ops import GRAD, DimSpec, OpSpec
from kvet_schemas.requests import JobRequest
from kvet_workers.commands import Budget
from kvet_workers.engine.cases import choices
from kvet_workers.engine.cases.choices import INCOMING
from kvet_workers.engine.cases.outline import Outline
from kvet_workers.engine.cases.sources import BadChoices, Drawn
from kvet_workers.engine.cases.writer import Planned
from kvet_workers.protocol import Described, DrawnSize, Undrawn

LEADING_CALLS = 4  # they get harder cases, and `quick` runs no others


class RecordedSource:
    def __init__(self, op: OpSpec) -> None:
        self._op = op

    def nearest(self, name: str, size: int) -> int:
        return size

    def draw(self, wish: Case, budget: Budget | None = None) -> Drawn | Undrawn:
        try:
            case = complete(self._op, wish)
        except ValueError as error:
            return Undrawn(reason=str(error))
        sizes = {n: DrawnSize(value=size, bounds=DimSpec()) for n, size in case.dims.items()}
        return Drawn(case, Described(sizes=sizes, shape=case.shape, elements=case.elements))


class RecordedSuite:
    def __init__(self, request: JobRequest) -> None:
        self._op, self._intent = request.spec, request.intent
        self._source, recorded = RecordedSource(self._op), self._op.calls
        wanted = (p for p in calls.most_telling(recorded) if _is_in(recorded[p], request))
        self._cases = {p: complete(self._op, Case(scalars={CALL: p + 1})) for p in wanted}
        if not self._cases:
            raise BadChoices(f"no call was recorded in {' or '.join(request.case_dtypes)}")
        self.example = next(iter(self._cases.values()))
        self.outline = Outline(self._source, Drawn(self.example, Described()))
        self.outline.inner = f"{next(iter(self.example.inputs))}.{len(self.example.shape) - 1}"

    def cases(self, suite: SuiteName, timed: bool) -> list[Planned]:
        leading = list(self._cases.items())[:LEADING_CALLS]
        planned = [Planned(self.example, "typical", tunes_widely=True)]
        planned += [Planned(case, "varied") for _, case in leading[1:]]
        for _, case in leading:
            planned += self._laid_out(case, next(iter(case.inputs)), "transposed", "varied")
            planned += self._laid_out(case, INCOMING, "sliced", "light")
        if suite != "quick":
            planned += [Planned(case, "every") for case in self._cases.values()]
            for _, case in leading if suite == "deep" else leading[:1]:
                planned += self._all_layouts(case)
            planned += self._other_sizes(*leading[0])
        largest = max(self._cases.values(), key=lambda case: case.elements)
        return planned + [Planned(largest, None)] * timed

    def _all_layouts(self, case: Case) -> Iterator[Planned]:
        for name in [*case.inputs, INCOMING]:
            for layout in get_args(Layout):
                yield from self._laid_out(case, name, layout, "light")

    def _laid_out(self, case: Case, name: str, layout: Layout, reach: Reach) -> Iterator[Planned]:
        if not self._takes(case, name, layout):
            return
        drawn = self._source.draw(choices.with_traits(case, name, layout=layout))
        if isinstance(drawn, Drawn) and drawn.case.id != case.id:
            yield Planned(drawn.case, reach)

    def _takes(self, case: Case, name: str, layout: Layout) -> bool:
        if name == INCOMING:
            is_trained = any(tensor.requires_grad for tensor in case.tensors.values())
            return is_trained and self._intent.takes(GRAD, layout)
        tensor, argument = case.tensors[name], name.partition("[")[0]
        if arrange(layout, tensor.shape) == (tensor.strides, tensor.offset):
            return False
        # Elements that share memory would change an integer tensor's values, and spoil a write.
        can_share = not choices.is_integer(tensor) and argument not in self._op.mutates
        can_share &= len(tensor.shape) > 1
        if layout == "scalar" or (layout == "expanded" and not can_share):
            return False
        return 0 not in (tensor.strides or []) and self._intent.takes(argument, layout)

    def _other_sizes(self, place: int, case: Case) -> Iterator[Planned]:
        for name, size in sizes_of(self._op.calls, place).items():
            others = {size.step, size.value + size.step, 2 * size.value + size.step} - size.seen
            # An axis that was 1 may be a broadcast one, which takes only that and another's size.
            for other in sorted(others) if len(size.seen) > 1 and 1 not in size.seen else []:
                drawn = self._source.draw(choices.resized(case, name, other))
                if isinstance(drawn, Drawn):
                    yield Planned(drawn.case, "every", is_unseen=True)


def _is_in(call: calls.Call, request: JobRequest) -> bool:
    return calls.dtype_of(call) in request.case_dtypes
