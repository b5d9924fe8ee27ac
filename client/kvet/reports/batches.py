"""A batch for the terminal: what did not pass, the fastest, and the totals."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from kvet.reports.terminal import STYLES, plain, state, table
from kvet_schemas.batches import BatchJob, BatchTotals, Ranking

MOST_ROWS = 10


def print_batch(
    totals: BatchTotals, jobs: Sequence[BatchJob], ranking: Ranking, console: Console
) -> None:
    console.width = console.width if console.is_terminal else 200  # a log has no edge
    others = [job for job in jobs if job.verdict not in ("pass", None)]
    for rows, count in ((_others(others), len(others)), (_fastest(ranking), ranking.total)):
        if count:
            console.print(rows)
            more = f"and {count - rows.row_count:,} more\n" * (count > rows.row_count)
            console.print(plain(more, "dim"))
    for line in _totals(totals, jobs):
        console.print(line, soft_wrap=True)


def counts(totals: BatchTotals) -> Text:
    found = [*totals.verdicts.items(), ("cancelled", totals.statuses["cancelled"])]
    told = (plain(f"{n:,} {name}", STYLES.get(name, "")) for name, n in found if n)
    return Text(", ").join(told)


def _others(jobs: Sequence[BatchJob]) -> Table:
    rows = table("solution", "job", "verdict", "why")
    for job in jobs[:MOST_ROWS]:
        why = (job.explanation or "").partition("\n")[0]
        if cause := job.cause:
            place = cause.location
            why = cause.kind + (f" at {place.file}:{place.line}" if place else "")
        rows.add_row(_name(job), job.id, state(job), plain(why))
    return _folded(rows)


def _fastest(ranking: Ranking) -> Table:
    rows = table("op", "rank", "solution", "job", "time (us)", "speed-up", "card")
    for job in ranking.jobs:
        figures = f"{job.time_us:,.1f}", f"{job.speedup:.2f}" if job.speedup else "-"
        card = plain(job.environment and job.environment.card)
        rows.add_row(plain(job.op), str(job.rank), _name(job), job.id, *figures, card)
    return _folded(rows)


def _totals(totals: BatchTotals, jobs: Sequence[BatchJob]) -> Iterator[Text]:
    def share(count: int) -> str:
        return f"{count:,} of {totals.jobs:,} ({count / totals.jobs:.1%})"

    yield plain("verdicts: ") + counts(totals)
    if kinds := Counter(job.cause.kind for job in jobs if job.cause):
        yield plain("causes: " + ", ".join(f"{n:,} {kind}" for kind, n in kinds.most_common()))
    if totals.accepted is not None:
        yield plain(f"accepted by the benchmark's own rule: {share(totals.accepted)}")
    yield plain(f"correct: {share(totals.correct)}", "bold")
    shares = ", ".join(f"fast_{p} {value:.1%}" for p, value in totals.fast_p.items())
    untimed = "no fast_p: no correct solution was timed beside its reference"
    yield plain(shares, "bold") if shares else plain(untimed, "dim")


def _name(job: BatchJob) -> Text:
    return plain(job.origin.kernel or job.entry)


def _folded(rows: Table) -> Table:
    for column in rows.columns:
        column.overflow = "fold"
    return rows
