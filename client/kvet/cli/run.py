import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from kvet.cli import exits
from kvet.cli.options import Verbose

# All that follows the script is the script's.
SETTINGS = {"allow_interspersed_args": False}


def run(
    words: Annotated[
        list[str],
        Argument(metavar="SCRIPT.py [ARGS]", help="Or a command, such as torchrun, that runs one."),
    ],
    module: Annotated[bool, Option("-m", help="Run a module, as `python -m` does.")] = False,
    record: Annotated[bool, Option("--record", help="Write its ops' calls to kvet.toml.")] = False,
    nans: Annotated[
        bool, Option("--nans", help="Stop at a kernel that turns finite inputs into NaN.")
    ] = False,
    poison: Annotated[
        bool, Option("--poison", help="The same, with fresh memory filled with NaN.")
    ] = False,
    sanitize: Annotated[bool, Option("--sanitize", help="Also under compute-sanitizer.")] = False,
    verbose: Verbose = False,
) -> None:
    """Run a Python program, unchanged, with every Triton launch held to its arguments.

    Exits with 1 on a finding, and otherwise as the program does.
    """
    with exits.reporting():
        from kvet.programs import running

        if module or (Path(words[0]).is_file() and words[0].endswith(".py")):
            words = [sys.executable, *["-m"] * module, *words]
        elif not shutil.which(words[0]):
            exits.fail(f"there is no script or command {words[0]}", exits.BAD_INPUT)
        options = running.RunOptions(record, nans, poison, sanitize, verbose)
        raise typer.Exit(running.run(words, options))
