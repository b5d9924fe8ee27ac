"""Counts how many small faulty edits of the survey's kernels `standard` catches, and where.

python benchmarks/mutants.py RESULTS.jsonl [PATTERN]... [--again survivors] [--seed 0]

It goes on where RESULTS.jsonl ends. The method is in docs/mutants.md.
"""

import argparse
import os
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).parent
sys.path.append(str(HERE / "libraries"))
os.environ["TRITON_INTERPRET"] = "1"

from installing import installed_site  # noqa: E402
from mutation import edits, results, running  # noqa: E402
from survey import Kernel  # noqa: E402

AGAIN = {
    "survivors": lambda row: not row["caught"],
    "misses": lambda row: row["caught"] and not row["at_line"],
    "all": lambda row: True,
}


def counts() -> dict[str, int]:
    libraries = tomllib.loads((HERE / "mutation" / "counts.toml").read_text())
    return {f"{name}.{k}": n for name, kernels in libraries.items() for k, n in kernels.items()}


def request_of(kernel: str):
    fields = {"suite": "standard", "device": "cpu", "fail_fast": True, "timeout_s": 3600}
    request = Kernel(*kernel.split(".")).request(**fields)
    running.import_library(request)
    return request


def new_rows(kernel: str, count: int, seed: int, known: dict) -> Iterator[results.Row]:
    """Until the kernel has `count` mutants that compile."""
    count -= sum(row["kernel"] == kernel and row["compiles"] for row in known.values())
    if count <= 0:
        return
    request, started = request_of(kernel), running.cpu_seconds()
    control = running.control(request)
    print(f"{kernel}: {control.failure or 'passes'}, {running.cpu_seconds() - started:.0f} s")
    possible = [
        edit
        for file, lines in control.lines_run.items()
        for edit in edits.edits_of(file, Path(file).read_text(encoding="utf-8"), lines)
    ]
    for edit in edits.in_order(possible, f"{seed} {kernel}"):
        if count and f"{kernel}:{edit}" not in known:
            yield (row := row_of(kernel, request, edit, control.tolerances))
            count -= row["compiles"]


def rows_again(kernel: str, rows: list[results.Row]) -> Iterator[results.Row]:
    request = request_of(kernel)
    for row in rows:
        yield row_of(kernel, request, edits.Edit(**row["edit"]), row["tolerances"])


def row_of(kernel: str, request, edit: edits.Edit, tolerances: dict) -> results.Row:
    started = running.cpu_seconds()
    outcome = running.trial(request, tolerances, edit)
    row = {"id": f"{kernel}:{edit}", "kernel": kernel, "kind": edit.kind, "compiles": bool(outcome)}
    row |= {"seconds": round(running.cpu_seconds() - started, 1), **(outcome or {})}
    return row | {"edit": vars(edit), "tolerances": tolerances}


def told(row: results.Row) -> str:
    if not row["compiles"]:
        return "does not compile"
    if not row["caught"]:
        return row["ending"] or "survives"
    return "caught at its line" if row["at_line"] else "caught"


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("results", type=Path, metavar="RESULTS.jsonl")
    add("patterns", nargs="*", metavar="PATTERN", help="part of a kernel's or a mutant's name")
    add("--again", choices=AGAIN, help="reruns these of the file's mutants, and makes no new ones")
    add("--seed", type=int, default=0, help="chooses the mutants")
    add("--site", type=Path, metavar="DIR", help="holds the libraries, so that none is installed")
    given = parser.parse_args()
    names = results.read(given.results) if given.again else counts()
    for pattern in given.patterns:
        if not any(pattern in name for name in names):
            parser.error(f"no {'mutant' if given.again else 'kernel'}'s name holds {pattern!r}")
    return given


def main() -> None:
    given = arguments()
    sys.path.append(str((given.site or installed_site()).absolute()))
    sys.stdout.reconfigure(line_buffering=True)
    known = results.read(given.results)

    def is_chosen(name: str) -> bool:
        return any(pattern in name for pattern in given.patterns or [""])

    for kernel, count in counts().items():
        if given.again:
            own = [row for row in known.values() if row["kernel"] == kernel and row["compiles"]]
            own = [row for row in own if is_chosen(row["id"]) and AGAIN[given.again](row)]
            rows = rows_again(kernel, own) if own else []
        else:
            rows = new_rows(kernel, count, given.seed, known) if is_chosen(kernel) else []
        for row in rows:
            results.append(given.results, row)
            print(f"  {row['id']:70} {told(row):20} {row['seconds']:5.1f} s")

    rows = [row for row in results.read(given.results).values() if row["compiles"]]
    harmless = results.labelled_harmless()
    print(*results.table(rows, harmless), sep="\n")
    for row in rows:
        if not row["caught"] and results.is_harmful(row, harmless):
            print(f"Not caught: {row['id']}")


if __name__ == "__main__":
    main()
