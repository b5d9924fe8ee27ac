import typer

from kvet.cli import exits


def doctor() -> None:
    """Check this machine and its connections, and say how to mend what is wrong."""
    from kvet.doctor import examine

    code = exits.PASS
    for found in examine():
        print(f"{found.state:9}{found.subject:14}{found.found}", flush=True)
        if found.remedy:
            print(f"{'':23}{found.remedy}", flush=True)
        if found.state == "problem":
            code = exits.FAIL
    raise typer.Exit(code)
