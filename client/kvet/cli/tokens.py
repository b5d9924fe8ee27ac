import sys
from typing import Annotated

import typer

from kvet.cli import exits

app = typer.Typer(help="Make, list and revoke a lab's tokens.", no_args_is_help=True)


@app.command()
def create(
    name: str,
    role: Annotated[str, typer.Option(help="viewer, submitter, worker or admin.")] = "submitter",
) -> None:
    """Make a token and print it. It cannot be shown again."""
    with exits.reporting():
        from kvet import Client

        with Client() as client:
            print(client.make_token(name, role).secret)


@app.command("list")
def list_tokens() -> None:
    """List the tokens' names and roles."""
    with exits.reporting():
        from kvet import Client

        with Client() as client:
            for token in client.tokens():
                print(f"{token.name}\t{token.role}\t{token.created_at:%Y-%m-%d}")


@app.command()
def revoke(name: str) -> None:
    """Revoke a token, at once."""
    with exits.reporting():
        from kvet import Client

        with Client() as client:
            client.revoke_token(name)
        print(f"Revoked {name}.", file=sys.stderr)
