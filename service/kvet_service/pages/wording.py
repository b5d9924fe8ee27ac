"""Numbers, times and messages as the pages word them."""

import re
import shlex
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from markupsafe import Markup

MOST_CHARACTERS = 40_000
_UNITS = [(86400, "d"), (3600, "h"), (60, "min")]


def link(path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path


def span(seconds: float) -> str:
    for size, unit in _UNITS:
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(seconds, 0):.{1 if seconds < 10 else 0}f} s"


def age(moment: datetime) -> float:
    return (datetime.now(UTC) - moment).total_seconds()


def ago(moment: datetime) -> Markup:
    words = "just now" if age(moment) < 10 else f"{span(age(moment))} ago"
    time = Markup('<time datetime="{}" title="{}">{}</time>')
    return time.format(moment.isoformat(timespec="seconds"), clock(moment), words)


def clock(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def micros(us: float) -> str:
    if us >= 1e6:
        return f"{us / 1e6:,.2f} s"
    return f"{us / 1e3:.2f} ms" if us >= 1e3 else f"{us:.1f} \N{MICRO SIGN}s"


def rate(gb_per_s: float) -> str:
    return f"{gb_per_s:,.0f}" if gb_per_s >= 10 else f"{gb_per_s:.2g}"


def gib(size: int) -> str:
    return f"{size / 2**30:.1f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def sentence(text: str) -> str:
    # A name such as `aot_eager` or `norms.py` would be another name with a capital.
    start = text[:1].upper() if re.match(r"[a-z']+[,:;]?( |$)", text) else text[:1]
    return start + text[1:] + ("" if text.endswith((".", "?", "!")) else ".")


def clipped(text: str, most: int = MOST_CHARACTERS) -> str:
    """Its start and its end, as a cause may stand in either."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]} [{len(text) - most:,} characters left out] {text[-most // 2 :]}"


def prose(text: str) -> Markup:
    """Text in which `backticks` mark code. Nothing else in it is markup."""
    parts = re.split(r"`([^`\n]+)`", clipped(text, 4000))
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(part) if n % 2 else part for n, part in enumerate(parts))


_FILTERS = (span, age, ago, clock, micros, rate, gib, counted, sentence, clipped, prose)
FILTERS: dict[str, Callable[..., Any]] = {each.__name__: each for each in (*_FILTERS, shlex.quote)}
