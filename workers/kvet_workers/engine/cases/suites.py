"""The generated cases of each suite.

Most cases are hard in one way and ordinary in every other, so a few dozen cover what their
product would, and a failure points at its cause. They share a few widths and dtypes, because each
new pair is a new compilation.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, get_args

from kvet_schemas.cases import Case, shape_of
from kvet_schemas.jobs import Environment
from kvet_schemas.layouts import Layout
from kvet_schemas.modes import Reach
from kvet_schemas.names import FloatName, SuiteName, ValuesName
from kvet_schemas.ops import GRAD, LEADING
from kvet_schemas.requests import JobRequest
from kvet_workers.engine.cases.recipes import Recipe, changes_memory, other_dims, sized
from kvet_workers.protocol import Loaded

RAGGED, ALIGNED = 257, 256
PAST_A_TILE = 259
BATCH = [2, 3]
PAST_INT32 = 2**31


@dataclass
class Planned:
    """A case, and the least reach that a mode needs to take it."""

    case: Case
    reach: Reach | None  # None: only `bench` takes it
    named: bool = False
    heavy: bool = False
    only: str | None = None  # the one mode that it is worth its cost in


def example_case(request: JobRequest) -> Case:
    """An ordinary case, for a first look at the candidate."""
    op = request.spec
    return Recipe(sized(op, BATCH, ALIGNED), request.case_dtypes[0]).case(op)


def generate(
    request: JobRequest, suite: SuiteName, loaded: Loaded, environment: Environment
) -> list[Planned]:
    writer = _Writer(request, loaded, environment)
    parts = [writer.basics()]
    if suite != "quick":
        parts += [writer.sizes(), writer.layouts(), writer.values(), writer.options()]
        parts.append(writer.extremes() if environment.device == "cuda" else writer.tall())
    if suite == "deep":
        parts += [writer.far_values(), writer.mixtures()]
    unique: dict[str, Planned] = {}
    for planned in (planned for part in parts for planned in part if planned):
        unique.setdefault(planned.case.id, planned)
    return [*unique.values(), *filter(None, [writer.timed()])]


class _Writer:
    def __init__(self, request: JobRequest, loaded: Loaded, environment: Environment) -> None:
        self._op, self._intent, self._seed = request.spec, request.intent, request.seed
        self._loaded, self._environment = loaded, environment
        self._dtypes = request.case_dtypes
        self._half = self._prefer("bfloat16", "float16")
        self._full = self._prefer("float32", "float16")
        self._inputs = [name for name in self._op.table if name not in loaded.absent_inputs]
        self._floats = [name for name in self._inputs if self._op.table[name].is_float]

    def basics(self) -> Iterator[Planned | None]:
        first = self._op.first
        yield self._plan("typical", BATCH, ALIGNED, self._half)
        yield self._plan("varied", BATCH, RAGGED, self._full, others=33)
        for dtype in self._dtypes:
            yield self._plan("varied", [5], RAGGED, dtype, others=33)
        yield self._plan("varied", [5], RAGGED, self._full, layouts={first: "transposed"})
        yield self._plan("light", [5], RAGGED, self._full, layouts={GRAD: "sliced"})
        yield self._plan("varied", [0], RAGGED, self._full)
        yield from self.tiles(PAST_A_TILE)

    def tiles(self, size: int) -> Iterator[Planned | None]:
        """Each further dimension in turn spans several tiles, and a matrix's rows do too."""
        axes = self._op.table[self._op.first].axes
        for dim in other_dims(self._op):
            rows = PAST_A_TILE + 2 if len(axes) <= 2 and dim not in axes else 1
            yield self._plan("every", [rows], 31, self._full, grown={dim: size})

    def sizes(self) -> Iterator[Planned | None]:
        many = self._environment.multiprocessors
        for rows in ([], [1], [2, 3, 2], [2, 0], [many - 1], [many + 1], [4 * many + 5]):
            yield self._plan("light", rows, RAGGED, self._full)
        for width in (1, 2, 31):
            yield self._plan("light", [5], width, self._full, others=width)
        yield self._plan("light", [3], 8193, self._full)
        yield self._plan("every", [2], 16385, self._half)
        yield self._plan("every", [2], 65537, self._full)

    def layouts(self) -> Iterator[Planned | None]:
        for name in [*self._inputs, GRAD]:
            for layout in self._layouts_of(name):
                # The permutation needs a batch, and only aligned rows are read in wide words.
                rows = BATCH if layout == "permuted" else [5]
                width, dtype = (ALIGNED, self._half) if layout == "offset" else (RAGGED, self._full)
                reach: Reach = "varied" if name == self._op.first else "light"
                yield self._plan(reach, rows, width, dtype, layouts={name: layout})

    def values(self) -> Iterator[Planned | None]:
        first = self._floats[:1]
        squares_overflow = self._prefer("float16")
        yield self._plan("every", [5], RAGGED, self._full, values=dict.fromkeys(first, "shifted"))
        for name in [*first, *filter(self._is_data, self._floats[1:])]:
            yield self._plan("every", [5], RAGGED, self._full, values={name: "negative"})
            yield self._plan("every", [5], RAGGED, squares_overflow, values={name: "large"})
        tiny: dict[str, ValuesName] = dict.fromkeys(first, "tiny")
        yield self._plan("every", [5], RAGGED, self._full, values=tiny)
        for scalars in self._other_scalars():
            yield self._plan("every", [5], RAGGED, self._full, values=tiny, scalars=scalars)
            yield self._plan("every", [5], RAGGED, self._full, scalars=scalars)
        for name in self._floats:
            yield self._plan("every", [5], RAGGED, self._full, values={name: "zeros"})

    def options(self) -> Iterator[Planned | None]:
        trained = [name for name in self._floats if self._op.table[name].grad]
        for name in trained if len(trained) > 1 else []:
            yield self._plan("light", [5], RAGGED, self._full, frozen=frozenset([name]))
        for name in self._loaded.optional_inputs:
            yield self._plan("varied", [5], RAGGED, self._full, absent=frozenset([name]))
        if mixed := self._mixed():
            half = self._prefer("float16", "bfloat16")
            yield self._plan("varied", [5], RAGGED, half, dtypes=mixed)
            yield self._plan("every", [5], RAGGED, half, dtypes=mixed, autocast=half)

    def tall(self) -> Iterator[Planned | None]:
        """Identical rows make a running sum in a narrow dtype drift, and then stall."""
        same: dict[str, ValuesName] = dict.fromkeys([*self._floats, GRAD], "identical")
        on_gpu = self._environment.device == "cuda"
        # So many rows would overflow a float16 sum honestly.
        dtype = self._half if on_gpu else self._prefer("float16", "bfloat16")
        rows = 65537 if on_gpu and dtype != "float16" else 1024
        if dtype == "float32":
            return  # there is no wider dtype that its sums should be in
        planned = self._plan("every", [rows], 31, dtype, values=same)
        yield planned and replace(planned, only="eager")

    def extremes(self) -> Iterator[Planned | None]:
        yield from self.tall()
        yield from self.tiles(4099)
        yield self._plan("every", [65537], 31, self._full)
        if self._op.table[self._op.first].axes[0] in self._op.independent:
            for width in (4096, ALIGNED):
                yield self._plan("every", [PAST_INT32 // width + 64], width, self._half, heavy=True)

    def far_values(self) -> Iterator[Planned | None]:
        for kind in ("distant", "masked"):
            values = dict.fromkeys(self._floats[:1], kind)
            yield self._plan("every", [5], RAGGED, self._full, values=values)
        ties = dict.fromkeys(self._floats[:1], "zeros")  # which span blocks, as in an argmax
        yield self._plan("every", [2], 8193, self._full, values=ties)

    def mixtures(self) -> Iterator[Planned | None]:
        """Seeded combinations of what the other parts try one at a time."""
        choose = random.Random(self._seed)
        for index in range(48):
            rows = [choose.choice([1, 2, 3, 5]) for _ in range(choose.randint(1, 3))]
            width = choose.choice([3, 64, 100, ALIGNED, 1000, 1024, 4099, 5120])
            layouts = {
                name: choose.choice(self._layouts_of(name))
                for name in [*self._inputs, GRAD]
                if choose.random() < 0.4 and self._layouts_of(name)
            }
            values = dict.fromkeys(self._floats[:1], choose.choice(get_args(ValuesName)[:2]))
            yield self._plan(
                "typical" if index < 4 else "varied" if index < 16 else "light",
                rows, width, choose.choice(self._dtypes), choose.randint(1, 100),
                layouts=layouts, values=values, scalars=choose.choice([{}, *self._other_scalars()]),
            )  # fmt: skip

    def timed(self) -> Planned | None:
        rows, width = (4096, 4096) if self._environment.device == "cuda" else (8, 512)
        return self._plan(None, [rows], width, self._half, others=width)

    def _plan(
        self,
        reach: Reach | None,
        rows: list[int],
        width: int,
        dtype: FloatName,
        others: int = 32,
        heavy: bool = False,
        grown: dict[str, int] | None = None,
        **traits: Any,
    ) -> Planned | None:
        """None where the case makes no sense for this op, or breaks the candidate's intent."""
        recipe = Recipe(sized(self._op, rows, width, others), dtype, **traits)
        for dim, size in (grown or {}).items():
            recipe = recipe.resized(dim, self._op.nearest_size(dim, size))
        recipe = replace(recipe, absent=recipe.absent | frozenset(self._loaded.absent_inputs))
        for name, layout in recipe.layouts.items():
            shape = shape_of(self._op.table[self._op.first if name == GRAD else name], recipe.dims)
            if not self._intent.takes(name, layout) or not changes_memory(layout, shape):
                return None
        indexed = [spec.high for spec in self._op.table.values() if isinstance(spec.high, str)]
        if any(recipe.dims[dim] == 0 for dim in indexed):
            return None
        return Planned(recipe.case(self._op), reach, heavy=heavy)

    def _prefer(self, *dtypes: FloatName) -> FloatName:
        return next(dtype for dtype in (*dtypes, *self._dtypes) if dtype in self._dtypes)

    def _is_data(self, name: str) -> bool:
        """A vector beside a batch is a parameter, whose values are mild."""
        axes = self._op.table[name].axes
        return len(axes) > 1 or axes == self._op.table[self._op.first].axes

    def _layouts_of(self, name: str) -> list[Layout]:
        layouts: list[Layout] = list(get_args(Layout)[1:])
        if name == GRAD:
            return layouts
        spec = self._op.table[name]
        # Nobody may write to a tensor whose elements share memory, and a matrix of one value
        # is only ever seen as a gradient.
        shared = ["expanded", "scalar"] if name in self._op.mutates else ["scalar"]
        is_vector = len(spec.axes) == 1 and spec.axes != [LEADING]
        left_out = [] if is_vector and name not in self._op.mutates else shared
        return [layout for layout in layouts if layout not in left_out]

    def _other_scalars(self) -> list[dict[str, Any]]:
        scalars = self._op.scalars.items()
        fixed = self._loaded.fixed_scalars
        return [{name: v} for name, values in scalars if name not in fixed for v in values[1:]]

    def _mixed(self) -> dict[str, FloatName]:
        if not self._intent.mixed_dtypes or self._half == "float32":
            return {}
        return {name: "float32" for name in self._floats if self._op.table[name].own_dtype}
