"""The comment `/kvet run`, read as people type it."""

import re
from typing import Any, get_args

from pydantic import ValidationError

from kvet_schemas.base import Input, explain, unknown
from kvet_schemas.modes import GROUPS, MODES
from kvet_schemas.names import Suite, SuiteName
from kvet_schemas.requests import Modes, Shapes

USAGE = "/kvet run [COMMIT] [--suite quick|standard|deep] [--mode MODE]... [--shape 8x2048x256]..."
_FIELDS = {"suite": "suite", "mode": "modes", "shape": "shapes"}


class Options(Input):
    suite: Suite | None = None
    modes: Modes = []
    shapes: Shapes = []

    def flags(self) -> list[str]:
        """As `kvet check` takes them."""
        flags = ["--suite", self.suite] if self.suite else []
        flags += [word for mode in self.modes for word in ("--mode", mode)]
        return flags + [w for shape in self.shapes for w in ("--shape", "x".join(map(str, shape)))]


def is_command(line: str) -> bool:
    return line.lower().split()[:1] == ["/kvet"]


def parse(line: str) -> tuple[str | None, Options]:
    """The commit that it names, and its options. Raises ValueError, which names the mistake."""
    _, verb, *words = [*line.lower().replace("=", " ").replace("`", " ").split(), ""]
    if verb != "run":
        raise unknown("command", verb, ["run"])
    commit, field = None, None
    given: dict[str, Any] = {}
    for word in filter(None, words):
        if field is None and (named := _FIELDS.get(word.lstrip("-").removesuffix("s"))):
            field = named
        elif field is None and re.fullmatch("[0-9a-f]{7,64}", word):
            commit = word
        else:
            field = field or _field_of(word)
            given[field] = word if field == "suite" else [*given.get(field, []), *_values(word)]
            field = None
    if field:
        raise ValueError(f"--{field.removesuffix('s')} needs a value")
    try:
        return commit, Options.model_validate(given)
    except ValidationError as error:
        raise ValueError("\n".join(explain(error.errors()))) from None


def _field_of(word: str) -> str:
    """For a value that comes without its option."""
    if word in get_args(SuiteName):
        return "suite"
    if word[0].isdigit():
        return "shapes"
    if word.partition(",")[0] in (*MODES, *GROUPS):
        return "modes"
    options = [f"--{name}" for name in _FIELDS]
    raise unknown("option", word, [*options, *get_args(SuiteName), *MODES, *GROUPS])


def _values(word: str) -> list[str]:
    """`8,256` is one shape, and `8x256,4x64` two."""
    return [value for value in word.split(",") if value] if "x" in word else [word]
