"""What several requests of a batch have in common is sent and stored once, as JSON."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

KEY = "$shared"
LEAST_BYTES = 200  # below this, a reference saves little

Fields = dict[str, Any]


class ReservedName(ValueError):
    pass


def packed(requests: Iterable[Fields]) -> tuple[list[Fields], dict[str, Any]]:
    """The requests with references to what is repeated, and that by name."""
    names: dict[str, str] = {}
    parts: dict[str, Any] = {}
    uses: Counter[str] = Counter()

    def refer(part: Any) -> Any:
        if _refers(part):  # it would not read back as it is
            raise ReservedName(f"in a batch, no file, capture or size is named {KEY}")
        if len(text := json.dumps(part)) < LEAST_BYTES:
            return part
        name = names.setdefault(text, str(len(names)))
        parts.setdefault(name, part)
        uses[name] += 1
        return {KEY: name}

    # One copy of a part is kept however many requests come. Those used once then go back.
    referring = [_with_parts(request, refer) for request in requests]
    return [
        unpacked(request, lambda name: parts[name] if uses[name] == 1 else {KEY: name})
        for request in referring
    ], {name: part for name, part in parts.items() if uses[name] > 1}


def unpacked(request: Fields, part_named: Callable[[str], Any]) -> Fields:
    return _with_parts(request, lambda part: part_named(part[KEY]) if _refers(part) else part)


def _refers(part: Any) -> bool:
    return isinstance(part, dict) and len(part) == 1 and isinstance(part.get(KEY), str)


def _with_parts(request: Fields, change: Callable[[Any], Any]) -> Fields:
    """A part is a file, a capture, or another field that is a list or an object."""

    def each(texts: Any) -> Any:
        if not isinstance(texts, dict) or _refers(texts):
            return change(texts)
        return {name: change(text) for name, text in texts.items()}

    def field(name: str, value: Any) -> Any:
        if name in ("candidate", "baseline") and isinstance(value, dict) and "files" in value:
            return value | {"files": each(value["files"])}
        if name == "captures":
            return each(value)
        return change(value) if isinstance(value, list | dict) else value

    return {name: field(name, value) for name, value in request.items()}
