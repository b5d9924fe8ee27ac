"""Submits a job, shows its progress, and prints its report."""

from contextlib import suppress

from rich.console import Console
from rich.text import Text

from kvet.cli import exits, report
from kvet.client import Client, LabError
from kvet_schemas.jobs import Check, Job
from kvet_schemas.requests import JobRequest

MOST_NAMES = 8


def run(request: JobRequest, as_json: bool, key: str | None = None) -> int:
    if files := list(request.subject.files):
        more = f" and {len(files) - MOST_NAMES} more" if len(files) > MOST_NAMES else ""
        _progress().print(Text(f"Sending {', '.join(files[:MOST_NAMES])}{more}"))
    with Client() as client:
        return see_through(client, client.submit(request, idempotency_key=key).id, as_json)


def see_through(client: Client, job_id: str, as_json: bool) -> int:
    try:
        _follow(client, job_id, _progress())
    except KeyboardInterrupt:
        with suppress(LabError):
            client.cancel(job_id)
        exits.fail(f"cancelled job {job_id}", exits.NO_VERDICT)
    return show(client.job(job_id), as_json)


def show(job: Job, as_json: bool) -> int:
    """Prints the job, and returns the exit code for it."""
    if as_json:
        print(job.model_dump_json(indent=2))
    else:
        report.print_job(job, Console(highlight=False))
    return exits.CODES.get(job.verdict or "", exits.NO_VERDICT)


def _progress() -> Console:
    return Console(stderr=True, highlight=False, soft_wrap=True)


def _follow(client: Client, job_id: str, console: Console) -> None:
    done, planned, failed = 0, 0, False
    told = None
    with console.status("starting") as status:
        for event in client.follow(job_id):
            if isinstance(event, Check):
                done += 1
                status.update(Text(f"{done}/{max(planned, done)} {event.mode} on {event.case.id}"))
                if event.outcome == "failed" and not failed:
                    failed = True
                    kind = next(f.kind for f in event.findings if f.severity == "error")
                    console.print(Text(f"Found {kind} in {event.mode} on {event.case.id}"))
            else:
                planned = event.planned_checks
                if event.status == "queued":
                    status.update(report.plain(f"queued at place {event.place}: {event.reason}"))
                    # A log shows no status line, and a wait that may be long needs a word.
                    if client.url and event.reason != told and not console.is_terminal:
                        console.print(
                            report.plain(f"Queued at place {event.place}: {event.reason}")
                        )
                        told = event.reason
