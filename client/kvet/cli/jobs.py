import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from kvet.cli import exits
from kvet.cli.options import AsJson, Key, Verbose
from kvet.errors import LabError

if TYPE_CHECKING:
    from kvet.client import Client

JobId = Annotated[str | None, Argument(metavar="JOB", help="By default the latest.")]


def jobs(
    limit: int = 20,
    status: Annotated[str | None, Option(help="queued, running, finished or cancelled.")] = None,
    verdict: Annotated[str | None, Option(help="pass, fail, incomplete or error.")] = None,
    kernel: Annotated[str | None, Option(help="Its name in kvet.toml, or else its entry.")] = None,
    commit: Annotated[str | None, Option(help="Any prefix.")] = None,
    since: Annotated[
        str | None, Option(help="As in 2026-03-31 or 2026-03-31T14:00, in UTC.")
    ] = None,
    until: Annotated[str | None, Option(help="Likewise. A day alone counts to its end.")] = None,
    as_json: AsJson = False,
) -> None:
    """List jobs, newest first."""
    with exits.reporting():
        from rich.console import Console

        from kvet import Client
        from kvet.reports.terminal import plain, state, table

        filters = {"status": status and status.lower(), "verdict": verdict and verdict.lower()}
        filters |= {"kernel": kernel, "commit": commit, "since": since, "until": until}
        with Client() as client:
            page = client.jobs(limit, **filters)
        if as_json:
            print(page.model_dump_json(indent=2))
            return
        rows = table("job", "state", "op", "candidate", "owner", "submitted")
        rows.columns[0].min_width = 12
        for job in page.jobs:
            submitted = f"{job.created_at.astimezone():%Y-%m-%d %H:%M}"
            rows.add_row(job.id, state(job), *map(plain, (job.op, job.entry, job.owner)), submitted)
        none = (
            "No job matches."
            if any(filters.values())
            else "No jobs yet. Start one with `kvet check`."
        )
        Console().print(rows if page.jobs else none)


def show(job_id: JobId = None, as_json: AsJson = False, verbose: Verbose = False) -> None:
    """Show a job's report."""
    with exits.reporting():
        from kvet import Client
        from kvet.cli import running

        with Client() as client:
            job = client.job(job_id or _latest(client))
        running.show(job, as_json, verbose)
        if job.place and not as_json:
            print(f"It is at place {job.place} in the queue.")


def cancel(job_id: Annotated[str, Argument(metavar="JOB|BATCH")]) -> None:
    """Cancel a job, or what is left of a batch. Checks that have ended are kept."""
    with exits.reporting():
        from kvet import Client

        with Client() as client:
            try:
                job = client.cancel(job_id)
                print(f"Job {job.id} is {job.status}.")
            except LabError as error:
                if error.status != 404:
                    raise
                _cancel_batch(client, job_id, error)


def rerun(job_id: JobId = None, key: Key = None, as_json: AsJson = False) -> None:
    """Run a job's request again, as a new job. Exits as `kvet check` does."""
    with exits.reporting():
        from kvet import Client
        from kvet.cli import running

        with Client() as client:
            job = client.rerun(job_id or _latest(client), idempotency_key=key)
            raise Exit(running.see_through(client, job.id, as_json))


def repro(
    job_id: JobId = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="By default standard output.")
    ] = None,
) -> None:
    """Print a script that shows a job's failures, and exits 0 once they are fixed."""
    with exits.reporting():
        from kvet import Client

        with Client() as client:
            job_id = job_id or _latest(client)
            script = client.repro(job_id)
        if output is None and not sys.stdout.isatty():
            print(script, end="")
            return
        # It is too long to read as it scrolls by.
        output = output or Path(f"repro_{job_id}.py")
        output.write_text(script, encoding="utf-8")
        print(f"Wrote {output}. Run it with Python, beside the candidate's files.", file=sys.stderr)


def _cancel_batch(client: "Client", batch_id: str, no_job: Exception) -> None:
    try:
        totals = client.cancel_batch(batch_id).totals
    except LabError as error:
        raise no_job if error.status == 404 else error from None
    print(f"Batch {batch_id}: {totals.statuses['cancelled']:,} of {totals.jobs:,} are cancelled.")


def _latest(client: "Client") -> str:
    if not (found := client.jobs(1).jobs):
        exits.fail("there is no job yet", exits.BAD_INPUT)
    return found[0].id
