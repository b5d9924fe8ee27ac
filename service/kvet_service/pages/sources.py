"""The lines of source around a finding, highlighted."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from markupsafe import Markup
from pygments.lexers.c_cpp import CppLexer
from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, String

from kvet_schemas.findings import Location

WIDEST_LINE = 400
# Lexing starts at the enclosing definition, so that a docstring's end is not taken for its start.
MOST_LEAD = 200
_DEFINITION = re.compile(r"(def|class) ")
_CLASSES = [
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
        quoted = _highlighted(place.file, [" ".join(place.source.splitlines())])
        return [Line(place.line, quoted[0])] if place.source else []
    first, end = max(place.line - 1 - around, 0), min(place.line + around, len(lines))
    earliest = max(first - MOST_LEAD, 0)
    start = next((n for n in range(first, earliest, -1) if _DEFINITION.match(lines[n])), earliest)
    code = _highlighted(place.file, lines[start:end])
    return [Line(n + 1, code[n - start]) for n in range(first, end)]


def _highlighted(file: str, lines: list[str]) -> list[Markup]:
    lexer = PythonLexer() if file.endswith(".py") else CppLexer()
    cut = (line if len(line) <= WIDEST_LINE else f"{line[:WIDEST_LINE]}..." for line in lines)
    pieces: list[list[str]] = [[]]
    for _, token, text in lexer.get_tokens_unprocessed("\n".join(cut) + "\n"):
        style = next((style for kind, style in _CLASSES if token in kind), None)
        for n, part in enumerate(text.split("\n")):
            if n:
                pieces.append([])
            pieces[-1].append(Markup('<i class="{}">{}</i>').format(style, part) if style else part)
    return [Markup().join(line) for line in pieces]
