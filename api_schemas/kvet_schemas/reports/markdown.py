"""Jobs as GitHub's Markdown.

Whatever a kernel or its author wrote goes into a code span or block. Only there does GitHub make
no mention, link or HTML of it, however it is spelt.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from urllib.parse import quote

from kvet_schemas.jobs import Timing
from kvet_schemas.reports import accuracy, costs, scores
from kvet_schemas.reports.results import Result, clipped, missing_tools, printable

MOST_BYTES = 60_000  # a comment holds 65,536 characters, and a check's summary one fewer
SPAN_BYTES = 300
LINE_BYTES = 600
BLOCK_BYTES = 4000
_ALL = 50  # findings of a job, where there is room
_CUT = "\n\nThe rest does not fit here."


def render(
    results: Sequence[Result], most_bytes: int = MOST_BYTES, mistakes: Sequence[str] = ()
) -> str:
    """What does not fit goes in this order: errors, later findings and timings, later jobs."""
    start = (
        "Not checked, for a mistake:\n\n" + block("\n".join(mistakes)) + "\n\n" if mistakes else ""
    )
    for most in (_ALL, 20, 10, 5, 2, 1):
        kept, room = start, most_bytes - len(_CUT) - len(start.encode())
        for part in chain(_overview(results), *(_section(result, most) for result in results)):
            if (room := room - len(part.encode())) < 0:
                break
            kept += part
        else:
            return kept.strip()
    return (kept + _CUT).strip()


def span(text: str) -> str:
    """Text within a line, or in a table's cell. A bar would end the cell even in a code span."""
    text = clipped(" ".join(printable(text).split()), SPAN_BYTES).replace("|", "\N{BROKEN BAR}")
    fence = _fence(text, 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def block(text: str) -> str:
    lines = (clipped(line, LINE_BYTES) for line in printable(text).split("\n"))
    text = clipped("\n".join(lines), BLOCK_BYTES)
    fence = _fence(text, 3)
    return f"{fence}text\n{text}\n{fence}"


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _overview(results: Sequence[Result]) -> Iterator[str]:
    if results:
        yield "| kernel | verdict | findings | ran on | job |\n|---|---|---|---|---|"
    for result in results:
        job, old = result.job, len(result.on_base)
        count = f"{len(job.findings)} ({old} on the base too)" if old else len(job.findings)
        link = f"[{job.id}]({quote(result.url, safe=':/%[]')})" if result.url else span(job.id)
        ran_on = span(result.ran_on) if result.ran_on else ""
        yield f"\n| {_title(result)} | **{result.state}** | {count} | {ran_on} | {link} |"


def _title(result: Result) -> str:
    return span(result.name) + (f", {result.remark}" if result.remark else "")


def _section(result: Result, most: int) -> Iterator[str]:
    job = result.job
    parts = [block(job.explanation)] if job.explanation else []
    parts += [block(scores.summary(job.score))] if job.score else []
    parts += map(block, missing_tools(job))
    parts += [block(result.guess)] if result.guess else []
    order = sorted(range(len(job.findings)), key=lambda index: index in result.on_base)
    for index in order[:most]:
        parts.append(f"**{result.label(index)}**\n\n{block(result.explain(job.findings[index]))}")
    if len(order) > most:
        parts.append(f"The job has {len(order) - most} more findings.")
    parts += _errors(result) if job.verdict == "pass" and most == _ALL else []
    parts += _timings(result, 2 * most)
    if result.command:
        parts.append(f"To repeat it:\n\n{block(result.command)}")
    if parts:
        yield f"\n\n### {_title(result)}"
        yield from (f"\n\n{part}" for part in parts)


def _errors(result: Result) -> Iterator[str]:
    found = accuracy.errors((check.case.dtype, check.accuracy) for check in result.job.checks)
    rows = [[span(tensor.replace("`", "")), *cells] for tensor, cells in found.rows.items()]
    if rows:
        head = [[accuracy.TITLE, *found.dtypes], ["---"] * len(rows[0])]
        yield "\n".join(f"| {' | '.join(row)} |" for row in (*head, *rows))


def _timings(result: Result, most: int) -> Iterator[str]:
    rows = []
    for check in result.job.checks:
        timed = [timing for timing in check.timings if timing.clock != "interpreter"]
        bases = {timing.phase: timing for timing in timed if timing.subject == "baseline"}
        for timing in timed:
            if timing.subject == "candidate":
                cells = _against(timing, bases.get(timing.phase))
                rows.append(f"| {span(check.case.id)} | {timing.phase} | {cells} |")
    if rows:
        head = ["| case | phase | time | on the base | change |", "|---|---|--:|--:|--:|"]
        yield "\n".join([*head, *rows[:most]])
    if len(rows) > most:
        yield f"The job has {len(rows) - most} more timings."
    limits = [
        f"{check.case.id} {timing.phase}: {timing.limited_by}"
        for check in result.job.checks
        for timing in costs.own(check.timings)
        if timing.limited_by
    ]
    if limits:
        yield block("\n".join(limits[:most]))
    notes = [note for check in result.job.checks for note in check.notes]
    if note := next((note for note in notes if note.startswith("not compared")), None):
        yield block(note)


def _against(timing: Timing, base: Timing | None) -> str:
    own = f"{timing.median_us:.1f} µs"
    if base is None or base.clock != timing.clock or base.median_us <= 0:
        return f"{own} | | "
    apart = timing.low_us > base.high_us or timing.high_us < base.low_us
    change = f"{timing.median_us / base.median_us - 1:+.1%}{'' if apart else ' (within noise)'}"
    return f"{own} | {base.median_us:.1f} µs | {change}"
