"""What a watched program came to, as lines for the terminal."""

from collections.abc import Iterator

from rich.text import Text

from kvet.programs.journal import Faulted, Journal
from kvet.reports import terminal
from kvet.reports.terminal import plain

MOST_FRAMES = 12
MOST_NAMES = 10


def fault(faulted: Faulted) -> Iterator[Text]:
    heading, *rest = terminal.finding_lines(faulted.finding)
    yield heading + plain(f" on rank {faulted.rank}" if faulted.rank else "", "bold")
    yield from rest
    callers = [place for place in faulted.stack if place != faulted.finding.launch]
    for place in reversed(callers[-MOST_FRAMES:]):
        yield plain(f"  called from {place.file}:{place.line}: ", "dim") + plain(place.source)


def summary(journal: Journal, device: str, verbose: bool = False) -> Iterator[Text]:
    kernels = journal.kernels.total()
    ran = [kernel for kernel in kernels if kernel.use == "launched"]
    yield from terminal.coverage(kernels) if verbose else terminal.brief_coverage(kernels)
    gaps = list(journal.gaps)
    yield from (plain(gap, "yellow") for gap in (gaps if verbose else gaps[:MOST_NAMES]))
    if gaps[MOST_NAMES:] and not verbose:
        yield plain(f"and {len(gaps) - MOST_NAMES} more, which -v lists", "yellow")
    if not ran:
        yield plain("not checked: no Triton kernel was launched", "yellow")
    elif not journal.faults:
        where = "on the GPU" if device == "cuda" else "in Triton's interpreter, not on a GPU"
        yield plain(f"No access that was followed left its argument, {where}.", "green")
