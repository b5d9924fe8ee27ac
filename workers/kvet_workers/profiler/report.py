"""Reads the pages that `ncu --csv` prints. A figure that is missing or damaged is None."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

TIME = "gpu__time_duration.sum"
PERCENTAGES = {
    "memory": "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed",
    "compute": "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "l2_hit_rate": "lts__t_sector_hit_rate.pct",
    "occupancy": "sm__warps_active.avg.pct_of_peak_sustained_active",
}
MOST_STALLS = 3

_STALLED = "smsp__pcsamp_warps_issue_stalled_"
# The source page shortens these.
_FULL_NAMES = {
    "dispatch": "dispatch_stall",
    "imc": "imc_miss",
    "lg": "lg_throttle",
    "long_sb": "long_scoreboard",
    "math": "math_pipe_throttle",
    "mio": "mio_throttle",
    "no_inst": "no_instructions",
    "short_sb": "short_scoreboard",
    "sleep": "sleeping",
    "tex": "tex_throttle",
}
_RUNNING = "selected"  # the one state of a warp that is no stall


@dataclass
class Line:
    path: str  # as the binary has it
    number: int
    text: str
    states: Counter[str] = field(default_factory=Counter)  # of the warps that were sampled there

    @property
    def samples(self) -> int:
        return self.states.total()

    @property
    def stall(self) -> str | None:
        return next(iter(_stalls(self.states)), None)


def launches(page: str) -> dict[int, dict[str, Any]]:
    """From the raw page, the fields of each `LaunchProfile`, by the launch's number."""
    found, header = {}, []
    for cells in _rows(page):
        if cells[0] == "ID":
            header = cells
        elif len(cells) == len(header) and (number := _number(cells[0])) is not None:
            row = dict(zip(header, cells, strict=True))
            if nanoseconds := _number(row.get(TIME)):
                found[int(number)] = _launch(row) | {"duration_us": nanoseconds / 1000}
    return found


def lines(page: str) -> list[Line]:
    """From one launch's source page, the lines that were sampled, the hottest first."""
    found: dict[tuple[str, int], Line] = {}
    path, header = "", []
    for cells in _rows(page):
        if cells[0] in ("File Path", "File Name"):
            path = cells[-1]
        elif cells[0] == "Line No":
            header = cells
        # A line's instructions follow it, with no number.
        elif path and len(cells) >= len(header) > 2 and (number := int(_number(cells[0]) or 0)):
            # Quotes in the source are not escaped, so it may have split into several cells.
            text = '","'.join(cells[1 : 2 + len(cells) - len(header)])
            text = text.removeprefix("<Unable to open source file>").strip()
            line = found.setdefault((path, number), Line(path, number, text))
            row = dict(zip(reversed(header), reversed(cells), strict=False))
            line.states += _states(row, "stall_")
    return sorted((line for line in found.values() if line.samples), key=lambda line: -line.samples)


def _launch(row: Mapping[str, str]) -> dict[str, Any]:
    states = _states(row, _STALLED)
    percentages = {name: _number(row.get(metric)) for name, metric in PERCENTAGES.items()}
    return {
        "name": row.get("Kernel Name", "")[:200],
        **{name: value and value / 100 for name, value in percentages.items()},
        "uncoalesced": _excess(row, "memory_l2_theoretical_sectors_global"),
        "bank_conflicts": _excess(row, "memory_l1_wavefronts_shared"),
        "samples": states.total(),
        "stalls": _stalls(states),
    }


def _excess(row: Mapping[str, str], metric: str) -> float | None:
    """The share of a count that the best pattern of access would save."""
    count, ideal = _number(row.get(metric)), _number(row.get(f"{metric}_ideal"))
    return max(1 - ideal / count, 0) if count and ideal is not None else None


def _states(row: Mapping[str, str], prefix: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for column, cell in row.items():
        # Those not issued are counted among the others too.
        if column.startswith(prefix) and not column.lower().endswith(("_issued", " issued)")):
            name = column.removeprefix(prefix)
            counts[_FULL_NAMES.get(name, name)] = int(_number(cell) or 0)
    return +counts


def _stalls(states: Counter[str]) -> dict[str, float]:
    ranked = [(name, count) for name, count in states.most_common() if name != _RUNNING]
    return {name: count / states.total() for name, count in ranked[:MOST_STALLS]}


def _rows(page: str) -> Iterator[list[str]]:
    rows = page.replace("\r", "").split("\n")  # a quoted line of source may end in one
    return (row[1:-1].split('","') for row in rows if row.startswith('"') and row.endswith('"'))


def _number(cell: str | None) -> float | None:
    try:
        value = float((cell or "").replace(",", ""))
    except ValueError:
        return None
    return value if math.isfinite(value) and value >= 0 else None
