"""The file of results, a line for each mutant, and the figures that follow from it."""

import json
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def read(file: Path) -> dict[str, Row]:
    """A mutant that ran again counts as it last did."""
    lines = file.read_text().splitlines() if file.exists() else []
    return {row["id"]: row for row in map(json.loads, lines)}


def append(file: Path, row: Row) -> None:
    with file.open("a") as opened:
        opened.write(json.dumps(row) + "\n")


def labelled_harmless() -> set[str]:
    groups = tomllib.loads(Path(__file__).with_name("survivors.toml").read_text())
    return {name for group in groups.get("harmless", []) for name in group["mutants"]}


def is_harmful(row: Row, harmless: set[str]) -> bool:
    """A survivor is harmful until a label says why not. No label excuses a miss of what the plain
    test catches."""
    return row["caught"] or row["plain_caught"] or row["id"] not in harmless


def table(rows: list[Row], harmless: set[str]) -> Iterator[str]:
    yield "| | mutants | harmful | caught | at the line | caught by the plain test |"
    yield "|---|---|---|---|---|---|"
    groups: dict[str, list[Row]] = {}
    for row in sorted(rows, key=lambda row: row["kind"]):
        groups.setdefault(row["kind"], []).append(row)
    for row in sorted(rows, key=lambda row: row["kernel"]):
        groups.setdefault(row["kernel"].partition(".")[0], []).append(row)
    for name, group in (*groups.items(), ("all", rows)):
        harmful = [row for row in group if is_harmful(row, harmless)]
        counts = [
            sum(row[what] for row in harmful) for what in ("caught", "at_line", "plain_caught")
        ]
        shares = [f"{count} ({count / max(len(harmful), 1):.0%})" for count in counts]
        yield f"| {name} | {len(group)} | {len(harmful)} | {' | '.join(shares)} |"
