"""Finds kernels and their launches in CUDA C++, also where a Python string holds it.

Repro scripts embed this, so it imports no model.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

SUFFIXES = (".cu", ".cuh", ".cpp", ".cc", ".cxx", ".h", ".hpp")
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^<>"\n]{1,300})[>"]', re.MULTILINE)
LAUNCH = re.compile(
    r"(?P<callee>(?<![\w:])(?:\w{0,99}::){0,9}(?P<name>\w{1,300})\s{0,99}(?:<[^;{}#]{1,400}?>\s{0,99})?)"
    r"<<<(?P<configuration>[^;#]{1,1000}?)>>>"
)

_ATTRIBUTE = r"(?:__\w+__\s*\((?:[^()]|\([^()]*\))*\)\s*){0,4}"
_KERNEL = re.compile(
    rf"\b__global__\s+{_ATTRIBUTE}(?:\w+\s+){{0,4}}?{_ATTRIBUTE}(?!__\w+__)(\w+)\s*\("
)
_COMMENT = re.compile(r"//[^\n]*")


class Launch(NamedTuple):
    kernel: str
    line: int
    names_a_stream: bool


def kernels_in(text: str) -> Iterator[tuple[str, int]]:
    """The name and the line of each `__global__` function's definition."""
    code = _COMMENT.sub("", text) if "__global__" in text else ""
    for found in _KERNEL.finditer(code):
        if re.match(r"[^;{]*\{", code[found.end() : found.end() + 4000]):
            yield found[1], _line_of(code, found.start(1))


def launches_in(text: str) -> Iterator[Launch]:
    code = _COMMENT.sub("", text) if "<<<" in text else ""
    for found in LAUNCH.finditer(code):
        parts = re.sub(r"\([^()]*\)", "", found["configuration"]).split(",")
        names_a_stream = len(parts) > 3 and parts[-1].strip() not in ("0", "nullptr", "NULL")
        line = _line_of(code, found.start("configuration"))
        yield Launch(found["name"], line, names_a_stream)


def short_name(signature: str) -> str:
    """`void ops::scale<float>(float*)` is `scale`."""
    head = re.split(r"[<(]", re.sub(r"\(anonymous namespace\)|<unnamed>", "", signature))[0]
    return re.split(r"[\s:]", head.strip())[-1]


def _line_of(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1
