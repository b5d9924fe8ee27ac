"""The lines of source around a finding, highlighted."""

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import NamedTuple

from markupsafe import Markup
from pygments.lexer import Lexer
from pygments.lexers.c_like import CudaLexer
from pygments.lexers.python import PythonLexer
from pygments.lexers.special import TextLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, String, is_token_subtype

from kvet_schemas import cuda_source
from kvet_schemas.findings import Location

WIDEST_LINE = 400
# Lexing starts at the enclosing definition, so that a docstring's end is not taken for its start.
MOST_LEAD = 200
_DEFINITION = re.compile(r"(def|class) ")
_CUDA = re.compile(r"__global__|__device__|#include\b|torch::Tensor")
# Comments and short strings are matched too, so that quotes in them open nothing. A string that
# is left open still matches, or the search would read it again from each quote.
_STRING = re.compile(
    r"""\#.*|("{3}|'{3})(?:\\[\s\S]?|[^\\])*?(?:\1|\Z)|(["'])(?:\\[\s\S]?|[^\\\n])*?(?:\2|$)""",
    re.MULTILINE,
)
_CLASSES = [
    (Comment.Preproc, "k"), (Comment.PreprocFile, "s"),
    (Comment, "c"), (String, "s"), (Number, "n"), (Keyword, "k"), (Operator.Word, "k"),
    (Name.Function, "f"), (Name.Class, "f"), (Name.Decorator, "f"),
]  # fmt: skip


class Line(NamedTuple):
    number: int
    code: Markup


def excerpt(files: Mapping[str, str], place: Location, around: int) -> list[Line]:
    """Without the file, only the line that the finding quotes."""
    text = re.sub(r"\r\n?", "\n", files.get(place.file, ""))
    lines = text.removesuffix("\n").split("\n") if text else []
    if not 1 <= place.line <= len(lines):
        quoted = _highlighted(_lexer(place.file), [" ".join(place.source.splitlines())])
        return [Line(place.line, quoted[0])] if place.source else []
    first, end = max(place.line - 1 - around, 0), min(place.line + around, len(lines))
    earliest = max(first - MOST_LEAD, 0)
    start = next((n for n in range(first, earliest, -1) if _DEFINITION.match(lines[n])), earliest)
    cuda: dict[int, Markup] = {}
    for inside in _cuda_strings(text, end) if place.file.endswith(".py") else []:
        if inside.stop >= start:
            shown = range(max(inside.start, earliest), min(inside.stop, end))
            code = _highlighted(CudaLexer(), lines[shown.start : shown.stop])
            cuda |= zip(shown, code, strict=False)
            lines[inside.start : inside.stop] = [""] * len(inside)
            if start >= inside.start:  # Python's lexer must see the string open
                start -= 1
                lines[start] = lines[inside.start - 1]
    code = _highlighted(_lexer(place.file), lines[start:end])
    return [Line(n + 1, cuda.get(n, code[n - start])) for n in range(first, end)]


def _cuda_strings(python: str, end: int) -> Iterator[range]:
    """The whole lines inside each string of CUDA C++ that starts before line `end`, from 0."""
    line, counted = 0, 0
    for found in _STRING.finditer(python) if _CUDA.search(python) else []:
        line, counted = line + python.count("\n", counted, found.start()), found.start()
        if line >= end:
            return
        if found[1] and _CUDA.search(found[0]):
            yield range(line + 1, line + found[0].count("\n"))


def _lexer(file: str) -> Lexer:
    suffix = PurePath(file).suffix
    if suffix == ".py":
        return PythonLexer()
    return CudaLexer() if suffix in cuda_source.SUFFIXES else TextLexer()


def _highlighted(lexer: Lexer, lines: list[str]) -> list[Markup]:
    cut = (line if len(line) <= WIDEST_LINE else f"{line[:WIDEST_LINE]}..." for line in lines)
    pieces: list[list[str]] = [[]]
    for _, token, text in lexer.get_tokens_unprocessed("\n".join(cut) + "\n"):
        style = next((style for kind, style in _CLASSES if is_token_subtype(token, kind)), None)
        for n, part in enumerate(text.split("\n")):
            if n:
                pieces.append([])
            pieces[-1].append(Markup('<i class="{}">{}</i>').format(style, part) if style else part)
    return [Markup().join(line) for line in pieces]
