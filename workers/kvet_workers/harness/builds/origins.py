"""Finds the lines of the user's files that a generated source came from."""

from collections.abc import Mapping

from kvet_workers.harness.builds.splitting import masked

Origin = tuple[str, int]


def origins_of(source: str, files: Mapping[str, str]) -> list[Origin | None]:
    """One for each line. A line that was filled in, as by an f-string, follows the one above."""
    lines = _bare_lines(source)
    texts = {name: _bare_lines(text) for name, text in files.items()}
    places: dict[str, list[Origin]] = {}
    for name, text in texts.items():
        for number, line in enumerate(text, 1):
            places.setdefault(line, []).append((name, number))

    def agreeing(index: int, origin: Origin) -> int:
        pairs = zip(lines[index:][:50], texts[origin[0]][origin[1] - 1 :][:50], strict=False)
        return next((n for n, (own, other) in enumerate(pairs) if own not in other), 50)

    origins: list[Origin | None] = []
    for index, line in enumerate(lines):
        origin = (last[0], last[1] + 1) if origins and (last := origins[-1]) else None
        if line and not (origin and agreeing(index, origin)):
            # A string may begin or end in the middle of the user's line.
            near = places.get(line) or [
                place for other, at in places.items() if line in other for place in at
            ]
            origin = max(near, key=lambda place: agreeing(index, place), default=origin)
        origins.append(origin)
    return origins


def marked(source: str, files: Mapping[str, str]) -> str:
    """With `#line` directives, so that compilers and sanitizers name the user's lines."""
    marked_lines, expected, is_continued = [], None, False
    lines = (source.split("\n"), masked(source).split("\n"), origins_of(source, files))
    for line, code, origin in zip(*lines, strict=True):
        is_inside = is_continued or (code[:1] == "_" and code[:2] != line[:2]) or not line
        if origin and origin != expected and not is_inside:
            marked_lines.append(f'#line {origin[1]} "{origin[0]}"')
            expected = origin
        marked_lines.append(line)
        expected = expected and (expected[0], expected[1] + 1)
        is_continued = line.endswith("\\")
    return "\n".join(marked_lines)


def _bare_lines(text: str) -> list[str]:
    return [line.strip().replace("{{", "{").replace("}}", "}") for line in text.split("\n")]
