"""All the choices of an op, and the part that each size plays. Both are learnt by trying."""

import math
from dataclasses import dataclass, field

from kvet_schemas.cases import Case, Dims
from kvet_schemas.names import FloatName, Scalar
from kvet_schemas.ops import LEADING, DimSpec
from kvet_workers.engine.cases import choices
from kvet_workers.engine.cases.fitting import fit
from kvet_workers.engine.cases.sources import BadChoices, Drawn, Source
from kvet_workers.protocol import DrawnTensor, Undrawn

MOST_OPTION_VALUES = 256
_LARGE = 2**14

Options = dict[str, Scalar]


@dataclass
class Outline:
    source: Source
    least: Drawn  # a case with tiny sizes and the usual options
    sizes: dict[str, DimSpec] = field(default_factory=dict)
    options: dict[str, list[Scalar]] = field(default_factory=dict)
    tensors: dict[str, DrawnTensor] = field(default_factory=dict)
    # The unusual options without which a choice is not drawn.
    behind: dict[str, Options] = field(default_factory=dict)
    # What decides the first tensor's first dimension, its last, and those between.
    outer: str | None = None
    inner: str | None = None
    middle: list[str] = field(default_factory=list)

    @property
    def others(self) -> list[str]:
        """The sizes that are neither outer nor inner."""
        return [name for name in self.sizes if name not in (self.outer, self.inner)]

    @property
    def longest(self) -> str | None:
        """The middle size that is most like a sequence's length."""
        return max(reversed(self.middle), key=lambda name: _most(self.sizes[name]), default=None)

    def sized(self, outer: list[int], inner: int, others: int = 32, length: int = 19) -> Dims:
        """Sizes for an op of any form. They differ, so that one cannot pass for another."""
        # Middle sizes, such as heads, multiply the outer one, so they stay small.
        large = math.prod(outer) * inner >= _LARGE
        small = [name for name in self.middle if name != self.longest]
        dims: Dims = {}
        for position, name in enumerate(self.sizes):
            if name == LEADING:
                dims[name] = [*outer, inner] if name == self.inner else outer
                continue
            if name in (self.inner, self.outer):
                size = inner if name == self.inner else math.prod(outer)
            elif name in self.middle:
                size = 1 if large else 2 + 2 * small.index(name) if name in small else length
            else:
                size = others + 16 * position
            dims[name] = self.source.nearest(name, size)
        return dims

    def other_values(self) -> list[Options]:
        """Each unusual value of each option, with what it takes to get there."""
        return [
            self.behind[name] | {name: value}
            for name, values in self.options.items()
            for value in values[1:]
        ]

    def learn(self, drawn: Drawn, options: Options) -> None:
        told = drawn.told
        for name in (*told.sizes, *told.options, *told.tensors):
            self.behind.setdefault(name, options)
        self.sizes |= {n: size.bounds for n, size in told.sizes.items() if n not in self.sizes}
        self.options |= {n: o.values for n, o in told.options.items() if n not in self.options}
        self.tensors |= {n: tensor for n, tensor in told.tensors.items() if n not in self.tensors}


def outline_of(source: Source, dtype: FloatName) -> Outline:
    least = fit(source, Case(dtype=dtype))
    if isinstance(least, Undrawn):
        raise BadChoices(f"the op's inputs make no case: {least.reason}")
    outline = Outline(source, least)
    outline.learn(least, {})
    tried: list[Options] = []
    while waiting := [options for options in outline.other_values() if options not in tried]:
        if len(tried) + len(waiting) > MOST_OPTION_VALUES:
            raise BadChoices(f"the op's choices are past the limit of {MOST_OPTION_VALUES} values")
        for options in waiting:
            tried.append(options)
            if isinstance(drawn := fit(source, choices.wish(least.case, scalars=options)), Drawn):
                outline.learn(drawn, options)
    _cast_sizes(outline)
    return outline


def steady(source: Source, drawn: Drawn) -> Drawn:
    """With its lengths at their highest, a case's shapes follow from its sizes alone."""
    wish = choices.with_traits(drawn.case, *drawn.integers, values="highest")
    highest = source.draw(wish) if drawn.integers else None
    return highest if isinstance(highest, Drawn) else drawn


def _cast_sizes(outline: Outline) -> None:
    base = steady(outline.source, outline.least)
    axes: dict[str, int] = {}  # the first axis of the first tensor that a size moves
    widening = []
    for name in base.told.sizes:
        if not (other := _with_another(outline.source, base, name)):
            continue
        pairs = zip(base.told.shape, other.told.shape, strict=False)
        if moved := [axis for axis, (size, new) in enumerate(pairs) if size != new]:
            axes[name] = moved[0]
        if base.told.float_shape[-1:] != other.told.float_shape[-1:]:
            widening.append(name)
    outline.inner = max(reversed(widening), key=lambda n: _most(outline.sizes[n]), default=None)
    moving = sorted((name for name in axes if name != outline.inner), key=axes.__getitem__)
    outline.outer, outline.middle = next(iter(moving), None), moving[1:]


def _with_another(source: Source, base: Drawn, name: str) -> Drawn | None:
    now, bounds = base.case.dims[name], base.told.sizes[name].bounds
    others: list[int | list[int]] = [[*now[:-1], 11]] if isinstance(now, list) else []
    if isinstance(now, int):
        others += [bounds.nearest(size) for size in (2 * now + 5, 1)]
    draws = (source.draw(choices.resized(base.case, name, size)) for size in others if size != now)
    return next((drawn for drawn in draws if isinstance(drawn, Drawn)), None)


def _most(bounds: DimSpec) -> int:
    return max(bounds.values, default=bounds.max)
