"""Input sources as the engine sees them: each turns a wish into a whole case, or says why not."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from kvet_schemas.cases import Case, complete, with_derived
from kvet_schemas.expressions import evaluate
from kvet_schemas.jobs import Environment
from kvet_schemas.ops import LEADING, DimSpec, OpSpec
from kvet_schemas.requests import JobRequest
from kvet_workers.commands import Budget, Describe
from kvet_workers.protocol import (
    Described,
    DrawnOption,
    DrawnSize,
    DrawnTensor,
    Loaded,
    Undrawn,
    plain_case,
)

Describer = Callable[[Describe], Described | Undrawn]

_INTEGER_KINDS = ("lowest", "highest", "ends", "identical")
_ROOMY = 64  # a size at which a derived one, such as `N - 4`, is no longer negative


class BadChoices(Exception):
    """The job asks for what the op's inputs cannot give."""


@dataclass
class Drawn:
    case: Case
    told: Described

    @property
    def integers(self) -> list[str]:
        """Those whose kind of values is varied. A table's stay random: the first release, whose
        clients read its cases, has no names for the other kinds."""
        return [name for name, tensor in self.told.tensors.items() if tensor.has_ends]


class Source(Protocol):
    def draw(self, wish: Case, budget: Budget | None = None) -> Drawn | Undrawn:
        """Without a budget, only the device's memory limits the case."""

    def nearest(self, name: str, size: int) -> int:
        """What to wish for, to get a size as near to this one as is allowed."""


class TableSource:
    """A table says all that there is to know, so it needs no process."""

    def __init__(self, op: OpSpec, loaded: Loaded) -> None:
        self._op, self._loaded = op, loaded

    def nearest(self, name: str, size: int) -> int:
        return self._op.nearest_size(name, size)

    def draw(self, wish: Case, budget: Budget | None = None) -> Drawn | Undrawn:
        op = self._op
        dims = {dim: [2, 3] if dim == LEADING else self.nearest(dim, 3) for dim in op.dim_names}
        dims |= wish.dims
        sizes = {
            dim: DrawnSize(
                value=math.prod(size) if isinstance(size, list) else size,
                bounds=op.dims.get(dim, DimSpec()),
            )
            for dim, size in dims.items()
        }
        inputs = wish.inputs | dict.fromkeys(self._loaded.absent_inputs)
        try:
            case = self._completed(wish.model_copy(update={"dims": dims, "inputs": inputs}))
        except ValueError as error:
            return Undrawn(reason=str(error), needs=_ROOMY, sizes=sizes)
        if budget and case.elements > budget.elements:
            return Undrawn(reason="it is past its budget", too_big=True, sizes=sizes)
        if needs := self._integers_need(case):
            return Undrawn(reason="an input has too few integers to take", needs=needs, sizes=sizes)
        return Drawn(case, self._described(case, sizes))

    def _completed(self, wish: Case) -> Case:
        """A candidate may lack even an input that the op does not call optional."""
        absent = [name for name, tensor in wish.inputs.items() if tensor is None]
        required = [name for name in absent if not self._op.table[name].optional]
        inputs = {name: tensor for name, tensor in wish.inputs.items() if name not in required}
        case = complete(self._op, wish.model_copy(update={"inputs": inputs}))
        return case.model_copy(update={"inputs": case.inputs | dict.fromkeys(required)})

    def _integers_need(self, case: Case) -> int:
        """The `high` that an input lacks to be filled, or 0."""
        for name, tensor in case.tensors.items():
            spec = self._op.table[name]
            if spec.is_float or (high := spec.high) is None:
                continue
            if isinstance(high, str):
                high = evaluate(high, with_derived(self._op, case.dims))
            needs = int(spec.low or 0) + (math.prod(tensor.shape) if spec.unique else 1)
            if high < needs:
                return max(needs, 1)
        return 0

    def _described(self, case: Case, sizes: dict[str, DrawnSize]) -> Described:
        table, fixed = self._op.table, self._loaded.fixed_scalars
        floats = (t.shape for n, t in case.tensors.items() if table[n].is_float and t.shape)
        return Described(
            sizes=sizes,
            options={
                name: DrawnOption(value=case.scalars[name], values=values)
                for name, values in self._op.scalars.items()
                if name not in fixed
            },
            tensors={
                name: DrawnTensor(case=tensor, argument=name, unique=table[name].unique)
                for name, tensor in case.tensors.items()
            },
            first=self._op.first,
            shape=case.shape,
            float_shape=next(floats, case.shape),
            elements=case.elements,
        )


class FunctionSource:
    """Only a job's process may run an input function, so each case is a question to one."""

    def __init__(self, request: JobRequest, describe: Describer, environment: Environment) -> None:
        self._op, self._describe, self._pins = request.spec, describe, request.sizes
        self._args = {
            n: v for n, v in request.subject.args.items() if not isinstance(v, list | dict)
        }
        self._roomy = Budget(environment.memory_bytes // 16)
        self._untaken: Mapping[str, str] | None = None  # on the first case
        self._too_big: dict[object, Undrawn | None] = {}
        self.untried: dict[str, str] = {}  # why an option keeps its usual value

    def nearest(self, name: str, size: int) -> int:
        pin = self._pins.get(name)
        return pin if isinstance(pin, int) else size

    def draw(self, wish: Case, budget: Budget | None = None) -> Drawn | Undrawn:
        drawn = self.as_named(self.pinned(wish), budget)
        if isinstance(drawn, Undrawn):
            if drawn.refused:
                self.untried.setdefault("", drawn.reason)
            return drawn
        untaken = drawn.told.untaken
        if self._untaken is None:
            self._untaken = untaken
        # The reference would heed what the candidate is never told.
        if changed := [name for name, told in untaken.items() if self._untaken.get(name) != told]:
            reason = f"the candidate has no parameter for `{changed[0]}`"
            self.untried[changed[0]] = reason
            return Undrawn(reason=reason)
        for name, option in drawn.told.options.items():
            if name in self._args or (name, option.value) in self._pins.items():
                option.values = [option.value]
        for name in drawn.told.sizes.keys() & self._pins.keys():
            drawn.told.sizes[name].bounds = DimSpec(values=[drawn.told.sizes[name].value])
        return drawn

    def pinned(self, wish: Case) -> Case:
        """Pins fill what a wish leaves open. A draw looks for its name among both sizes and
        options, so they need not know which they are."""
        pins = {n: v for n, v in (self._args | self._pins).items() if n not in wish.dims}
        return wish.model_copy(update={"scalars": pins | wish.scalars})

    def as_named(self, wish: Case, budget: Budget | None = None) -> Drawn | Undrawn:
        """Whatever the job pins, and whatever the candidate takes."""
        told = self._within(wish, budget) if budget else self._ask(wish, self._roomy)
        if isinstance(told, Undrawn):
            return told
        found = {
            "shape": told.shape,
            "dims": {name: size.value for name, size in told.sizes.items()},
            "scalars": {name: option.value for name, option in told.options.items()},
            "inputs": {name: tensor.case for name, tensor in told.tensors.items()},
        }
        return Drawn(complete(self._op, wish.model_copy(update=found)), told)

    def _within(self, wish: Case, budget: Budget) -> Described | Undrawn:
        """The reference is run once for all cases that differ only in layouts, floats or dtype."""
        kinds = {n: t.values for n, t in wish.tensors.items() if t.values in _INTEGER_KINDS}
        key = repr((wish.dims, wish.scalars, kinds)), budget
        if key in self._too_big:
            return self._too_big[key] or self._ask(wish, self._roomy)
        told = self._ask(wish, budget)
        if isinstance(told, Described) or told.too_big:
            self._too_big[key] = told if isinstance(told, Undrawn) else None
        return told

    def _ask(self, wish: Case, budget: Budget) -> Described | Undrawn:
        first = self._untaken is None
        return self._describe(Describe(plain_case(self._op, wish), budget, first))
