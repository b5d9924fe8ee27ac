"""Where in a kernel a line of compute-sanitizer's report points.

    at kernel(float *)+0x70 in faults.cu:17
    at inlined_function in faults.cu:9
    at 0x70 in /src/faults.cu:17:kernel(float *)     in older versions, as in CUDA 12.2

The file and the line are missing where the binary has no line table.
"""

import re
from typing import NamedTuple

_START = re.compile(r"(?:\bat |Device Frame: ?)(?P<address>0x[0-9a-f]+ in )?")
_OFFSET = re.compile(r"\+0x[0-9a-f]+")
_PLACE = re.compile(r"(?P<file>[^:]+):(?P<line>[0-9]{1,9})\b(?::(?P<function>.+))?")
_REMARK = re.compile(r" \[(?:0x[0-9a-f]+|[0-9]+ hazards?)\]$")


class Frame(NamedTuple):
    function: str
    file: str | None = None
    line: int = 0


def frame_in(line: str) -> Frame | None:
    if not (start := _START.search(line)):
        return None
    text = _REMARK.sub("", line[start.end() :])
    if (place := _PLACE.match(text)) and (start["address"] or place["function"]):
        return Frame(place["function"] or "", place["file"], int(place["line"]))
    if start["address"]:
        return Frame(text)
    function, _, where = text.partition(" in ")
    function, *after_offset = _OFFSET.split(function, maxsplit=1)
    if place := _PLACE.match(where):
        return Frame(function, place["file"], int(place["line"]))
    return Frame(function) if after_offset else None
