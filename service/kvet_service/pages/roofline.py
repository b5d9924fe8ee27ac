"""One case's timings on the card's roofline: arithmetic against arithmetic for each byte."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from kvet_schemas.jobs import Timing

# The plot's place in its picture.
LEFT, RIGHT, TOP, BOTTOM = 46, 330, 14, 150


class Point(NamedTuple):
    timing: Timing
    per_byte: float
    tflop_per_s: float


class Axis(NamedTuple):
    """Logarithmic, between two powers of ten."""

    low: int
    high: int
    start: int
    end: int

    @property
    def ticks(self) -> list[float]:
        step = math.ceil((self.high - self.low) / 5)
        return [10.0**power for power in range(self.low, self.high + 1, step)]

    def at(self, value: float) -> float:
        share = (math.log10(value) - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)


class Roofline(NamedTuple):
    points: list[Point]
    gb_per_s: float  # the card's copy rate
    tflop_per_s: float | None  # its products' rate, which a timing holds only if that limits it
    x: Axis
    y: Axis
    roof: str  # as the points of an SVG line


def roofline(timings: Sequence[Timing]) -> Roofline | None:
    """None for an op with no products, whose only limit is the dashed line of its bars."""
    points, copies, products = [], [], []
    for timing in timings:
        rates = (timing.tflop_per_s or 0, timing.gb_per_s or 0, timing.share_of_limit or 0)
        if min(rates) > 0:
            arithmetic, moved, of_copy = rates
            points.append(Point(timing, 1e3 * arithmetic / moved, arithmetic))
            copies.append(moved / of_copy)
            if (share := timing.share_of_roofline or 0) > of_copy:
                products.append(arithmetic / share)
    if not points or any(timing.beats_its_limit for timing in timings):
        return None
    slope, top = copies[0] / 1e3, next(iter(products), None)
    ridge = [top / slope] if top else []
    x = _axis([point.per_byte for point in points] + ridge, LEFT, RIGHT)
    corners = [10.0**x.low, *ridge, 10.0**x.high]
    roof = {per_byte: min(per_byte * slope, top or math.inf) for per_byte in corners}
    y = _axis([point.tflop_per_s for point in points] + list(roof.values()), BOTTOM, TOP)
    line = " ".join(f"{x.at(per_byte)},{y.at(rate)}" for per_byte, rate in roof.items())
    return Roofline(points, copies[0], top, x, y, line)


def _axis(values: list[float], start: int, end: int) -> Axis:
    """With a margin, so that no mark lies on an edge."""
    low, high = math.log10(min(values)) - 0.1, math.log10(max(values)) + 0.1
    return Axis(math.floor(low), math.ceil(high), start, end)
