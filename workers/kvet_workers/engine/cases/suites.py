"""The generated cases of each suite.

Most cases are hard in one way and ordinary in every other, so a few dozen cover what their
product would, and a failure points at its cause. They share a few widths and dtypes, because each
new pair is a new compilation.
"""

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from kvet_schemas import limits
from kvet_schemas.cases import Case
from kvet_schemas.jobs import Environment
from kvet_schemas.modes import Reach
from kvet_schemas.names import FloatName, SuiteName
from kvet_schemas.ops import LEADING
from kvet_schemas.requests import JobRequest
from kvet_workers.commands import Budget
from kvet_workers.engine.cases import huge
from kvet_workers.engine.cases.choices import INCOMING
from kvet_workers.engine.cases.outline import Options
from kvet_workers.engine.cases.writer import ALIGNED, Planned, Writer
from kvet_workers.protocol import Loaded

TILE, PAST_A_TILE = 64, 259
# Past these, a dtype has only every second whole number.
_WHOLE_NUMBERS: dict[FloatName, int] = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24}
_PAST_FLOAT32 = Budget(2**26, 2**28, 2000)
_TIMED = Budget(2**27, 2**28, 2000)

Cases = Iterator[Planned | None]


class Suite:
    def __init__(
        self,
        request: JobRequest,
        writer: Writer,
        loaded: Loaded,
        environment: Environment,
        weigh: huge.Weigh,
    ) -> None:
        self._op, self._intent, self._seed = request.spec, request.intent, request.seed
        self._writer, self._loaded, self._environment = writer, loaded, environment
        self._weigh, self._on_gpu = weigh, environment.device == "cuda"
        self._outline, self._sized = writer.outline, writer.outline.sized
        self._width, self._narrow = writer.width, ALIGNED if writer.width == ALIGNED else 31
        self._plan, self._ordinary = writer.plan, writer.ordinary

    def cases(self, suite: SuiteName, timed: bool) -> list[Planned]:
        tiles = list(self._tiles(PAST_A_TILE))
        parts = [self._basics(), self._choices(), iter(tiles), self._claims()]
        if suite != "quick":
            parts += [self._sizes(), self._edges(), self._layouts(), self._values()]
            parts += [self._branches(), self._integers(), self._variants(), self._tall()]
            parts += [self._whole_numbers(), self._windows(), self._non_finite()]
            parts += [self._extremes()] if self._on_gpu else []
        if suite == "deep":
            parts += [self._far_values(), self._mixtures()]
        # What differs between configurations shows at ragged edges, and from one tile to the next.
        telling = [self._writer.plain(self._writer.full), *(tiles if suite != "quick" else [])]
        tuned = {planned.case.id for planned in telling if planned}
        unique: dict[tuple[str, str | None], Planned] = {}
        for planned in (planned for part in parts for planned in part if planned):
            planned.tunes_widely = planned.case.id in tuned
            unique.setdefault((planned.case.id, planned.only), planned)
        return [*unique.values(), *filter(None, [self._timed() if timed else None])]

    def _basics(self) -> Cases:
        writer = self._writer
        yield self._plan("typical", self._sized(writer.batch, ALIGNED), writer.half)
        yield self._plan("varied", self._sized(writer.batch, self._width, others=33))
        for dtype in writer.dtypes:
            yield writer.plain(dtype)
        if writer.first:
            yield self._ordinary("varied", layout={writer.first: "transposed"})
        yield self._ordinary("light", layout={INCOMING: "sliced"})
        yield self._plan("varied", self._sized([0], self._width), kept=[self._outline.outer])

    def _choices(self) -> Cases:
        """Every value of every option and set of sizes, and both ends of every integer."""
        for options in self._outline.other_values():
            yield self._ordinary("light", options=options)
        for name, bounds in self._outline.sizes.items():
            for size in bounds.values:
                yield self._with_size("light", name, size)
        for name in self._writer.integers:
            yield self._ordinary("light", values={name: "ends"})
            if math.prod(self._outline.tensors[name].case.shape) == 1:  # it holds only one end
                yield self._ordinary("light", values={name: "highest"})
        least = {name: self._least(name) for name in self._outline.others}
        for options in (self._outline.behind[name] for name in least):
            dims = self._sized(self._writer.few, self._width) | least
            yield self._plan("light", dims, options=options)

    def _tiles(self, size: int) -> Cases:
        """Each further size in turn spans several tiles, and a matrix's rows do too."""
        outline = self._outline
        for name in [*filter(None, [outline.outer] if outline.middle else []), *outline.others]:
            yield self._tile(name, size)
        # What an option changes, such as a causal mask, may differ from one tile to the next.
        if outline.longest and outline.other_values():
            yield self._tile(outline.longest, size, self._last_values())

    def _tile(self, name: str, size: int, options: Options | None = None) -> Planned | None:
        outline = self._outline
        # Of several random lengths, one is long.
        outer = [PAST_A_TILE + 2] if not outline.middle else [3] if self._writer.integers else [1]
        dims = self._sized([size] if name == outline.outer else outer, self._narrow, length=3)
        if name != outline.outer:
            dims[name] = outline.source.nearest(name, size)
        return self._plan("every", dims, kept=[name], may_halve=True, options=options or {})

    def _sizes(self) -> Cases:
        outline, many = self._outline, self._environment.multiprocessors
        for outer in ([], [1], [2, 3, 2], [2, 0], [many - 1], [many + 1], [4 * many + 5]):
            yield self._plan(
                "light", self._sized(outer, self._width, length=3), kept=[outline.outer]
            )
        if not outline.inner:
            return
        for inner in (1, 2, 31):
            dims = self._sized(self._writer.few, inner, others=inner)
            yield self._plan("light", dims, kept=[outline.inner])
        yield self._plan("light", self._sized([3], 8193), kept=[outline.inner])
        yield self._plan("every", self._sized([2], 16385), self._writer.half, kept=[outline.inner])
        yield self._plan("every", self._sized([2], 65537), kept=[outline.inner])

    def _edges(self) -> Cases:
        outline = self._outline
        for name in outline.others:
            yield self._with_size("light", name, self._least(name))
            yield self._tile(name, TILE)
        highest = dict.fromkeys(self._writer.integers, "highest")
        for name, bounds in outline.sizes.items():
            if bounds.max < limits.ELEMENTS and not bounds.values:
                dims = self._sized([1], self._narrow, length=3) | {name: bounds.nearest(bounds.max)}
                usual = {n: kind for n, kind in highest.items() if not outline.behind[n]}
                yield self._plan("every", dims, kept=[name], values=usual)
        for options in outline.other_values() if outline.longest else []:
            yield self._tile(str(outline.longest), PAST_A_TILE // 2, options)

    def _layouts(self) -> Cases:
        writer = self._writer
        for name in [*writer.passed, INCOMING]:
            for layout in writer.layouts_of(name):
                # The permutation needs a batch, and only aligned rows are read in wide words.
                outer = writer.batch if layout == "permuted" else writer.few
                inner, dtype = (ALIGNED, writer.half) if layout == "offset" else (self._width, None)
                reach: Reach = "varied" if name == writer.first else "light"
                yield self._plan(reach, self._sized(outer, inner), dtype, layout={name: layout})
        # A launcher may insist that tensors of one shape have the same strides.
        for names, shared in itertools.product(writer.of_one_shape(), ("padded", "transposed")):
            yield self._ordinary("light", layout=dict.fromkeys(names, shared))

    def _values(self) -> Cases:
        floats = self._writer.floats
        overflowing = self._writer.prefer("float16")
        yield self._ordinary("every", values=dict.fromkeys(floats[:1], "shifted"))
        yield self._ordinary("every", overflowing, values=dict.fromkeys(floats[:1], "negative"))
        for name in [*floats[:1], *filter(self._writer.is_data, floats[1:])]:
            yield self._ordinary("every", values={name: "negative"})
            yield self._ordinary("every", overflowing, values={name: "large"})
        if inner := self._outline.inner:  # wide rows often have a kernel of their own
            wide, large = self._sized([2], 8193), dict.fromkeys(floats[:1], "large")
            yield self._plan("light", wide, overflowing, kept=[inner], values=large)
        tiny = dict.fromkeys(floats[:1], "tiny")
        yield self._ordinary("every", values=tiny)
        for options in self._outline.other_values():
            if any(isinstance(value, float) for value in options.values()):  # such as an eps
                yield self._ordinary("every", values=tiny, options=options)
        for name in floats:
            yield self._ordinary("every", values={name: "zeros"})

    def _branches(self) -> Cases:
        """The code behind an option has casts, loops, strides and overflows of its own."""
        outline, writer, half = self._outline, self._writer, self._writer.half
        large = dict.fromkeys(writer.floats[:1], "large")
        for options in outline.other_values():
            offered = [value for name in options for value in outline.options[name]]
            if all(isinstance(value, float) and value for value in offered):
                continue  # such as an eps, which switches nothing on or off
            yield self._ordinary("light", half, options=options)
            yield self._ordinary("light", writer.prefer("float16"), options=options, values=large)
            for name in [*filter(None, [writer.first]), INCOMING]:
                yield self._ordinary("light", options=options, layout={name: "sliced"})
        if outline.inner and outline.other_values():
            wide, last = self._sized([2], 16385), self._last_values()
            yield self._plan("light", wide, half, kept=[outline.inner], options=last)

    def _integers(self) -> Cases:
        for name in self._writer.integers:
            unique = self._outline.tensors[name].unique
            for kind in ("lowest", "highest") if unique else ("lowest", "highest", "identical"):
                yield self._ordinary("every", values={name: kind})

    def _variants(self) -> Cases:
        writer, tensors = self._writer, self._outline.tensors
        trained = [name for name in writer.floats if tensors[name].case.requires_grad]
        for name in trained if len(trained) > 1 else []:
            yield self._ordinary("light", requires_grad={name: False})
        for name in self._loaded.optional_inputs:
            yield self._ordinary("varied", absent=[name])
        own = [name for name, spec in self._op.table.items() if spec.own_dtype and name in tensors]
        if own and self._intent.mixed_dtypes and writer.half != "float32":
            half, mixed = writer.prefer("float16", "bfloat16"), dict.fromkeys(own, "float32")
            yield self._ordinary("varied", half, own_dtype=mixed)
            yield self._ordinary("every", half, own_dtype=mixed, autocast=half)

    def _tall(self) -> Cases:
        """Identical rows make a running sum in a narrow dtype drift, and then stall."""
        writer, outline = self._writer, self._outline
        # So many rows would overflow a float16 sum honestly.
        dtype: FloatName = writer.half if self._on_gpu else writer.prefer("float16", "bfloat16")
        # There is no wider dtype that sums of float32 should be in.
        if dtype == "float32" or not outline.outer or (outline.middle and not self._on_gpu):
            return
        rows = 65537 if self._on_gpu and dtype != "float16" else 1024
        usual = [name for name in writer.floats if not outline.behind[name]]
        same = dict.fromkeys([*usual, INCOMING], "identical")
        planned = self._plan(
            "every", self._sized([rows], self._narrow), dtype, kept=[outline.outer], values=same
        )
        yield planned and replace(planned, only="eager", heavy=not self._on_gpu)

    def _claims(self) -> Cases:
        """Kernels change their tiles, or split their sums, when there are many rows."""
        if not (self._intent.batch_invariant or self._intent.deterministic):
            return
        outline, writer = self._outline, self._writer
        shapes = [(2055, 2057), (20_011, 523)] if self._on_gpu else [(515, 1015)]
        for (rows, width), dtype in itertools.product(shapes, {writer.full: 0, writer.half: 0}):
            dims = self._sized([rows], width + (writer.width == ALIGNED) * (-width % ALIGNED))
            planned = self._plan("every", dims, dtype, kept=[outline.outer], may_halve=True)
            yield _only("eager", planned)

    def _whole_numbers(self) -> Cases:
        """Each size in turn holds indices that the case's dtype cannot."""
        outline, writer = self._outline, self._writer
        dtypes = writer.dtypes if self._on_gpu else [writer.half]
        ends = {name: "ends" for name in writer.integers if not outline.behind[name]}
        for dtype, name in itertools.product(dtypes, outline.sizes):
            size = _WHOLE_NUMBERS[dtype] + 6  # so the last index is odd
            if size > 2**16 and not self._on_gpu:
                continue
            dims = self._sized([size if name == outline.outer else 2], self._narrow, length=3)
            if size > 2**16:
                dims = self._sized([size if name == outline.outer else 1], 2, others=1, length=1)
            if name != outline.outer:
                dims[name] = [size] if name == LEADING else outline.source.nearest(name, size)
            if outline.sizes[name].nearest(size) >= size:
                budget = _PAST_FLOAT32 if size > 2**16 else None
                planned = self._plan("every", dims, dtype, kept=[name], budget=budget, values=ends)
                yield _only("eager", planned and replace(planned, heavy=bool(budget)))

    def _windows(self) -> Cases:
        """An option may be a window's width, and only a longer sequence has that edge."""
        outline = self._outline
        for name, values in outline.options.items() if outline.longest else []:
            for value in values:
                if type(value) is int and value >= PAST_A_TILE // 2:
                    sized = self._sized([1], self._narrow, others=value + 19, length=value + 3)
                    options = outline.behind[name] | {name: value}
                    planned = self._plan("every", sized, kept=[outline.longest], options=options)
                    yield _only("eager", planned)

    def _non_finite(self) -> Cases:
        """A long run needs a long row. What goes unread may depend on an option."""
        outline = self._outline
        yield _only("nonfinite", self._ordinary("every"))
        for options in outline.other_values():
            if any(name for name, behind in outline.behind.items() if behind == options):
                yield _only("nonfinite", self._ordinary("every", options=options))
        if outline.inner:
            wide = self._plan("every", self._sized([4], 8193), kept=[outline.inner])
            yield _only("nonfinite", wide)
        if outline.longest:
            yield _only("nonfinite", self._tile(outline.longest, PAST_A_TILE // 2))

    def _extremes(self) -> Cases:
        yield from self._tiles(4099)
        yield self._plan("every", self._sized([65537], self._narrow), kept=[self._outline.outer])
        for inner in (4096, ALIGNED):
            wish = Case(dtype=self._writer.half, dims=self._sized([64], inner))
            if found := huge.past_int32(self._outline, wish, self._weigh):
                case, grown = found
                in_chunks = len(grown) == 1 and grown[0] in self._op.independent
                yield Planned(case, "every", heavy=True, only=None if in_chunks else "bounds")

    def _far_values(self) -> Cases:
        first = self._writer.floats[:1]
        for kind in ("distant", "masked"):
            yield self._ordinary("every", values=dict.fromkeys(first, kind))
        ties = dict.fromkeys(first, "zeros")  # which span blocks, as in an argmax
        yield self._plan("every", self._sized([2], 8193), values=ties)

    def _mixtures(self) -> Cases:
        """Seeded combinations of what the other parts try one at a time."""
        writer, choose = self._writer, random.Random(self._seed)
        for index in range(48):
            outer = [choose.choice([1, 2, 3, 5]) for _ in range(choose.randint(1, 3))]
            inner = choose.choice([3, 64, 100, ALIGNED, 1000, 1024, 4099, 5120])
            dims = self._sized(outer, inner, choose.randint(1, 100), choose.randint(1, 150))
            odd: dict[str, Any] = {
                "layout": {
                    name: choose.choice(writer.layouts_of(name))
                    for name in [*writer.passed, INCOMING]
                    if choose.random() < 0.4
                },
                "values": dict.fromkeys(writer.floats[:1], choose.choice(["normal", "shifted"])),
                "options": {
                    n: choose.choice(values) for n, values in self._outline.options.items()
                },
            }
            reach: Reach = "typical" if index < 4 else "varied" if index < 16 else "light"
            yield self._plan(reach, dims, choose.choice(writer.dtypes), **odd)

    def _timed(self) -> Planned | None:
        outline, half = self._outline, self._writer.half
        if not self._on_gpu:
            return self._plan(None, self._sized([8], 512, others=512), half)
        dims = self._sized([4096], 4096, others=4096)
        if outline.middle:
            dims = self._sized([4], 128, others=1024)
            for name in outline.middle:
                dims[name] = outline.source.nearest(name, 1024 if name == outline.longest else 8)
        return self._plan(None, dims, half, budget=_TIMED)

    def _with_size(self, reach: Reach, name: str, size: int) -> Planned | None:
        return self._plan(
            reach, self._sized(self._writer.few, self._width) | {name: size}, kept=[name]
        )

    def _last_values(self) -> Options:
        return {name: values[-1] for name, values in self._outline.options.items()}

    def _least(self, name: str) -> int:
        """Only an input function says that a size may be 0: for a table that is the default."""
        return self._outline.sizes[name].nearest(1 if self._op.table else 0)


def _only(mode: str, planned: Planned | None) -> Planned | None:
    return planned and replace(planned, only=mode)
