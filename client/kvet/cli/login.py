import os
import sys
from getpass import getpass
from typing import Annotated

from typer import Argument

from kvet.cli import exits


def login(url: Annotated[str, Argument(metavar="URL")]) -> None:
    """Remember a lab. The token comes from KVET_TOKEN, a prompt or standard input."""
    with exits.reporting():
        from kvet import Client
        from kvet.login import Login, remember, whole_url

        token = os.environ.get("KVET_TOKEN") or (
            getpass("Token: ") if sys.stdin.isatty() else sys.stdin.readline()
        )
        if not (url.strip() and token.strip()):
            exits.fail("a login needs a URL and a token", exits.BAD_INPUT)
        given = Login(whole_url(url.strip()), token.strip())
        with Client(*given) as client:
            holder = client.me()
        remember(given)
        print(f"Logged in to {given.url} as {holder.name} ({holder.role}).", file=sys.stderr)


def logout() -> None:
    """Forget the remembered lab."""
    with exits.reporting():
        from kvet.login import forget

        forget()
        print("No lab is remembered now.", file=sys.stderr)
