"""Jobs for GitHub Actions: an annotation for each finding, and the step's summary."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from kvet_schemas.project import FILE_NAME
from kvet_schemas.reports import markdown
from kvet_schemas.reports.results import Result, printable

_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def publish(results: Sequence[Result], mistakes: Sequence[str] = ()) -> None:
    print(render(results, mistakes))
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(summary).open("a", encoding="utf-8") as file:
            print(markdown.render(results, mistakes=mistakes), file=file)


def render(results: Sequence[Result], mistakes: Sequence[str] = ()) -> str:
    """Every line is one workflow command, so no text of a kernel can become another.

    Verdicts come first, as GitHub shows only a step's first 10 of each level.
    """
    lines = list(map(_verdict, results))
    lines += [_command("error", text, title=f"{FILE_NAME} has a mistake") for text in mistakes]
    return "\n".join(lines + [line for result in results for line in _annotations(result)])


def _annotations(result: Result) -> Iterator[str]:
    for note in result.annotations():
        place = {"file": note.path, "line": str(note.line)} if note.path else {}
        yield _command(note.level, note.message, **place, title=note.title)


def _verdict(result: Result) -> str:
    told = [f"job {result.url or result.job.id}", result.job.explanation, result.guess]
    told.append(result.ran_on and f"ran on {result.ran_on}")
    level = "notice" if result.state == "pass" else "error"
    return _command(level, "\n".join(filter(None, told)), title=f"{result.name}: {result.state}")


def _command(name: str, message: str, **properties: str) -> str:
    pairs = (f"{key}={printable(text).translate(_IN_PROPERTY)}" for key, text in properties.items())
    return f"::{name} {','.join(pairs)}::{printable(message).translate(_IN_MESSAGE)}"
