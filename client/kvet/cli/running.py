"""Submits jobs, shows their progress, and prints their report."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.text import Text

from kvet import origins, project, uncovered
from kvet.cli import exits
from kvet.cli.options import Format
from kvet.client import Client
from kvet.errors import LabError
from kvet.failures import Failures
from kvet.project import CheckOptions, Selection
from kvet.reports import actions, junit, terminal
from kvet_schemas.jobs import Check, Job
from kvet_schemas.reports import benchmark_forms, markdown
from kvet_schemas.reports.results import Result
from kvet_schemas.requests import JobRequest

MOST_NAMES = 8


class Checking:
    """`kvet check` at work on one lab."""

    def __init__(
        self,
        client: Client,
        form: Format,
        key: str | None,
        failures: Failures,
        verbose: bool = False,
    ) -> None:
        self.failures, self._verbose = failures, verbose
        self._client, self._form, self._key = client, form, key
        self._unfinished: list[str] = []

    def run(self, targets: Sequence[CheckOptions]) -> list[Result]:
        """All are submitted first, so that a lab can run them side by side."""
        assembled = [project.assemble_for(options) for options in targets]
        placed = list(map(origins.place, assembled))
        ids, results, url = [], [], self._client.url
        _name_files([request for request, _ in placed])
        try:
            for options, (request, _) in zip(targets, placed, strict=True):
                key = (
                    f"{self._key}/{options.target}" if self._key and len(placed) > 1 else self._key
                )
                ids.append(self._submit(request, key or secrets.token_hex(16)))
            for index, (job_id, (request, folder)) in enumerate(zip(ids, placed, strict=True)):
                job = _ended(self._client, job_id)
                self._unfinished = [other for other in self._unfinished if other != job_id]
                self.failures.note(targets[index], job)
                page = url and f"{url.rstrip('/')}/jobs/{job.id}"
                results.append(Result(job, folder, page, guess=assembled[index].guess))
                if request.fail_fast and job.verdict == "fail":
                    self.cancel()
        finally:
            self.cancel()
        return results

    def _submit(self, request: JobRequest, key: str) -> str:
        try:
            self._unfinished.append(self._client.submit(request, idempotency_key=key).id)
        except KeyboardInterrupt:
            if self._client.url:  # the lab may have it already, and the key finds its id
                with suppress(LabError):
                    self._unfinished.append(self._client.submit(request, idempotency_key=key).id)
            raise
        return self._unfinished[-1]

    def rerun(self, failed: Sequence[CheckOptions]) -> list[Result]:
        """Only a job can tell that an input function has lost a case. Then all its cases run."""
        results = self.run(failed)
        for place, (options, result) in enumerate(zip(failed, results, strict=True)):
            may_be_lost = options.only and result.job.bad_input and result.state != "fail"
            if may_be_lost and not self._key:  # a key names one job
                [results[place]] = self.run([replace(options, only={})])
        return results

    def cancel(self) -> None:
        unfinished, self._unfinished = self._unfinished, []
        for job_id in reversed(unfinished):  # so that none starts as the one before it ends
            with suppress(LabError):
                self._client.cancel(job_id)

    def show(self, results: Sequence[Result], selection: Selection) -> int:
        code = _print(results, self._form, selection.mistakes, self._verbose)
        for folder in selection.folders:
            self._show_uncovered(uncovered.in_folder(folder, [result.job for result in results]))
        for warning in selection.warnings:
            _progress().print(terminal.plain(f"warning: {warning}", "yellow"))
        for mistake in selection.mistakes:
            _progress().print(terminal.plain(f"not checked: {mistake}", "red"))
        return code

    def _show_uncovered(self, kernels: list[str]) -> None:
        for line in kernels if self._verbose or not kernels else [terminal.some_names(kernels)]:
            _progress().print(terminal.plain("nothing covers: ", "yellow") + terminal.plain(line))


def client_for(python: str | None, warm: bool) -> tuple[Client, str | None]:
    """Also gives the name of the Python to ask the lab for, unless `python` is this machine's."""
    client = Client(warm=warm)
    if python and ("/" in python or (not client.url and Path(python).exists())):
        return Client(python=python, warm=warm), None
    return client, python


def run(request: JobRequest, as_json: bool) -> int:
    with Client() as client:
        _name_files([request])
        return see_through(client, client.submit(request).id, as_json)


def see_through(client: Client, job_id: str, as_json: bool) -> int:
    return show(_ended(client, job_id), as_json)


def show(job: Job, as_json: bool, verbose: bool = False) -> int:
    return _print([Result(job)], Format.JSON if as_json else Format.TEXT, verbose=verbose)


def _print(
    results: Sequence[Result], form: Format, mistakes: Sequence[str] = (), verbose: bool = False
) -> int:
    """Returns the exit code for them all."""
    if form not in (Format.MARKDOWN, Format.GITHUB):
        console = Console(stderr=form != Format.TEXT, highlight=False, soft_wrap=True)
        for result in (result for result in results if result.guess):
            console.print(terminal.plain(f"{result.name}: {result.guess}", "yellow"))
    match form:
        case Format.JUNIT:
            print(junit.render(results, mistakes))
        case Format.MARKDOWN:
            print(markdown.render(results, mistakes=mistakes))
        case Format.GITHUB:
            actions.publish(results, mistakes)
        case Format.BENCHMARK:
            print(benchmark_forms.render([result.job for result in results]))
            for job in (result.job for result in results if result.job.explanation):
                _progress().print(terminal.plain(f"{job.entry}: {job.explanation}", "yellow"))
        case Format.JSON:
            jobs = ",\n".join(result.job.model_dump_json(indent=2) for result in results)
            print(jobs if len(results) == 1 and not mistakes else f"[\n{jobs}\n]")
        case Format.TEXT:
            terminal.print_jobs(
                [result.job for result in results], Console(highlight=False), verbose
            )
    codes = {_exit_code(result.job) for result in results}
    codes |= {exits.BAD_INPUT} if mistakes else set()
    return exits.FAIL if exits.FAIL in codes else max(codes)


def _exit_code(job: Job) -> int:
    undecided = exits.BAD_INPUT if job.bad_input else exits.NO_VERDICT
    return exits.CODES.get(job.verdict or "", undecided)


def _name_files(requests: Sequence[JobRequest]) -> None:
    if files := list(dict.fromkeys(n for r in requests for n in (*r.subject.files, *r.captures))):
        more = f" and {len(files) - MOST_NAMES} more" if len(files) > MOST_NAMES else ""
        _progress().print(terminal.plain(f"Sending {', '.join(files[:MOST_NAMES])}{more}"))


def _ended(client: Client, job_id: str) -> Job:
    try:
        _follow(client, job_id, _progress())
    except KeyboardInterrupt:
        with suppress(LabError):
            client.cancel(job_id)
        exits.fail(f"cancelled job {job_id}", exits.NO_VERDICT)
    return client.job(job_id)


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
                    status.update(terminal.plain(f"queued at place {event.place}: {event.reason}"))
                    # A log shows no status line, and a wait that may be long needs a word.
                    if client.url and event.reason != told and not console.is_terminal:
                        console.print(
                            terminal.plain(f"Queued at place {event.place}: {event.reason}")
                        )
                        told = event.reason
                elif event.status == "running" and event.reason:
                    status.update(terminal.plain(f"{done}/{max(planned, done)} {event.reason}"))
