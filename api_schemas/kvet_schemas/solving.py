"""Finds the choices that give a tensor a wanted shape, knowing only what shape each gives."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from kvet_schemas.names import Scalar

Choices = dict[str, Scalar]
# A range for a size, and a list for any other choice.
Allowed = Mapping[str, range | Sequence[Scalar]]
ShapeOf = Callable[[Choices], list[int] | None]  # None where the choices make no case

MOST_TRIES = 100


def solve(wanted: list[int], shape_of: ShapeOf, start: Choices, allowed: Allowed) -> Choices:
    """`start`, changed so that it gives `wanted`. Raises ValueError with the reason otherwise."""
    shape = shape_of(start) or []
    if len(shape) != len(wanted):
        others = (start | {n: v} for n in allowed for v in _others(allowed[n], start[n]))
        ranked = (other for other in others if len(shape_of(other) or []) == len(wanted))
        if not (start := next(ranked, {})):
            raise ValueError(f"it has {len(shape)} dimensions, not {len(wanted)}")
        shape = shape_of(start) or []
    moves = {name: _moved_axes(name, shape, shape_of, start, allowed) for name in allowed}
    movers = [[name for name in allowed if axis in moves[name]] for axis in range(len(wanted))]
    solved: Choices = {}
    # An axis that one choice decides goes before one that shares it with others.
    for axis in sorted(range(len(wanted)), key=lambda axis: len(movers[axis])):
        known = start | {name: solved[name] for name in movers[axis] if name in solved}
        free = {name: allowed[name] for name in movers[axis] if name not in solved}

        def size_of(choices: Choices, axis: int = axis, known: Choices = known) -> int | None:
            found = shape_of(known | choices) or []
            return found[axis] if len(found) == len(wanted) else None

        guesses = itertools.islice(_guesses(wanted[axis], size_of, known, free), MOST_TRIES)
        guess = next((guess for guess in guesses if size_of(guess) == wanted[axis]), None)
        if guess is None:
            limits = " and ".join(_told(name, allowed[name]) for name in movers[axis])
            cause = f"no value of {limits} gives that" if limits else f"it is always {shape[axis]}"
            raise ValueError(f"its dimension {axis} cannot be {wanted[axis]}: {cause}")
        solved |= guess
    return start | solved


def _others(allowed: range | Sequence[Scalar], now: Scalar) -> list[Scalar]:
    if not isinstance(allowed, range):
        return [value for value in allowed if value != now]
    assert isinstance(now, int)
    step = allowed.step
    near = (2 * now + 8 * step, now + step, now - step)
    return [*itertools.islice((size for size in near if size in allowed), 1)]


def _moved_axes(
    name: str, shape: list[int], shape_of: ShapeOf, start: Choices, allowed: Allowed
) -> set[int]:
    shapes = (shape_of(start | {name: value}) for value in _others(allowed[name], start[name]))
    alike = [other for other in shapes if other and len(other) == len(shape)]
    return {axis for other in alike for axis, size in enumerate(other) if size != shape[axis]}


def _guesses(
    wanted: int, size_of: Callable[[Choices], int | None], now: Choices, free: Allowed
) -> Iterator[Choices]:
    """Every value of the other choices, and for the first size where a straight line leads."""
    size = next((name for name in free if isinstance(free[name], range)), None)
    listed = {n: _likely(wanted, free[n], now[n]) for n in free if n != size}
    for values in itertools.product(*listed.values()):
        guess = dict(zip(listed, values, strict=True))
        if size is None:
            yield guess
            continue
        yield guess | {size: now[size]}
        for other in _others(free[size], now[size]):
            a, b = now[size], other
            at_a, at_b = size_of(guess | {size: a}), size_of(guess | {size: b})
            if isinstance(a, int) and isinstance(b, int) and None not in (at_a, at_b):
                assert at_a is not None and at_b is not None
                aim = round(a + (wanted - at_a) * (b - a) / ((at_b - at_a) or math.inf))
                near = (aim, wanted, 2 * wanted, aim - 1, aim + 1)
                yield from (guess | {size: value} for value in near if value in free[size])


def _likely(wanted: int, allowed: range | Sequence[Scalar], now: Scalar) -> list[Scalar]:
    if not isinstance(allowed, range):
        return [now, *_others(allowed, now)]
    divisors = [size for size in range(1, min(wanted, 1024) + 1) if wanted % size == 0]
    return list(dict.fromkeys([now, *(size for size in divisors if size in allowed)]))


def _told(name: str, allowed: range | Sequence[Scalar]) -> str:
    if not isinstance(allowed, range):
        return f"`{name}` ({', '.join(map(str, allowed))})"
    end = f"to {allowed[-1]}" if allowed[-1] < 2**32 else "and up"
    steps = f", in steps of {allowed.step}" if allowed.step > 1 else ""
    return f"`{name}` ({allowed.start} {end}{steps})"
