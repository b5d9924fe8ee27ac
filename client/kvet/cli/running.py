"""Submits jobs, shows their progress, and prints their report."""

from collections.abc import Sequence
from contextlib import suppress

from rich.console import Console
from rich.text import Text

from kvet.cli import exits, junit, report, workflow
from kvet.cli.check import Format
from kvet.client import Client, LabError
from kvet.origins import Placed
from kvet_schemas.jobs import Check, Job
from kvet_schemas.reports import markdown
from kvet_schemas.reports.results import Result
from kvet_schemas.requests import JobRequest

MOST_NAMES = 8


def run(request: JobRequest, as_json: bool) -> int:
    return run_all([Placed(request, "")], Format.JSON if as_json else Format.TEXT)


def run_all(placed: Sequence[Placed], form: Format, key: str | None = None) -> int:
    """All are submitted first, so that a lab can run them side by side."""
    with Client() as client:
        ids = []
        for request, _ in placed:
            _tell_files(request)
            own_key = f"{key}/{request.origin.kernel}" if key and len(placed) > 1 else key
            ids.append(client.submit(request, idempotency_key=own_key).id)
        results = [
            Result(job, folder, url=client.url and f"{client.url.rstrip('/')}/jobs/{job.id}")
            for job, (_, folder) in zip(_ended(client, ids), placed, strict=True)
        ]
    return _print(results, form)


def see_through(client: Client, job_id: str, as_json: bool) -> int:
    return show(_ended(client, [job_id])[0], as_json)


def show(job: Job, as_json: bool) -> int:
    return _print([Result(job)], Format.JSON if as_json else Format.TEXT)


def _print(results: Sequence[Result], form: Format) -> int:
    """Returns the exit code for them all."""
    match form:
        case Format.JUNIT:
            print(junit.render(results))
        case Format.MARKDOWN:
            print(markdown.render(results))
        case Format.GITHUB:
            workflow.publish(results)
        case Format.JSON:
            for result in results:
                print(result.job.model_dump_json(indent=2))
        case Format.TEXT:
            for result in results:
                report.print_job(result.job, Console(highlight=False))
    codes = {exits.CODES.get(result.job.verdict or "", exits.NO_VERDICT) for result in results}
    return exits.FAIL if exits.FAIL in codes else max(codes)


def _tell_files(request: JobRequest) -> None:
    if files := list(request.subject.files):
        more = f" and {len(files) - MOST_NAMES} more" if len(files) > MOST_NAMES else ""
        _progress().print(Text(f"Sending {', '.join(files[:MOST_NAMES])}{more}"))


def _ended(client: Client, ids: Sequence[str]) -> list[Job]:
    try:
        for job_id in ids:
            _follow(client, job_id, _progress())
    except KeyboardInterrupt:
        for job_id in ids:
            with suppress(LabError):
                client.cancel(job_id)
        exits.fail(f"cancelled job {', '.join(ids)}", exits.NO_VERDICT)
    return [client.job(job_id) for job_id in ids]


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
