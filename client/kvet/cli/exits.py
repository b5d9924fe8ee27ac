"""Exit codes, and errors as one clear message."""

import io
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import typer

from kvet.cli import logs

PASS, FAIL, BAD_INPUT, NO_VERDICT = 0, 1, 2, 3
CODES = {"pass": PASS, "fail": FAIL}


def fail(message: object, code: int) -> NoReturn:
    print(f"kvet: {message}", file=sys.stderr)
    raise typer.Exit(code)


@contextmanager
def reporting(level: int = logging.WARNING) -> Iterator[None]:
    from pydantic import ValidationError

    from kvet.embedded import WorkerFailed
    from kvet.errors import LabError
    from kvet_schemas.base import explain
    from kvet_schemas.trees import SourceError

    logs.configure(level)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # JSON and scripts are UTF-8 in any locale, and a terminal gets what it can show.
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except SourceError as error:
        fail(error, BAD_INPUT)
    except ValidationError as error:
        if not error.title.endswith("Settings"):
            fail(f"the lab's answer makes no sense: {error}", NO_VERDICT)
        causes = (line.partition(":") for line in explain(error.errors()))
        fail("\n".join(f"KVET_{name.upper()}:{cause}" for name, _, cause in causes), BAD_INPUT)
    except LabError as error:
        fail(error, BAD_INPUT if (error.status or 500) < 500 else NO_VERDICT)
    except (WorkerFailed, OSError) as error:
        fail(error, NO_VERDICT)
