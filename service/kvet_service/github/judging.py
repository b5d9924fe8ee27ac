"""What jobs come to, for a check that a branch may require."""

from collections.abc import Sequence

from kvet_schemas.findings import Finding
from kvet_schemas.jobs import Job
from kvet_schemas.project import FILE_NAME
from kvet_schemas.reports.results import Result
from kvet_service.github.writes import Conclusion


def also_on_base(job: Job, base: Job) -> list[int]:
    """The places of the findings that the base shows too, and on every case that shows them now."""
    return [
        index
        for index, finding in enumerate(job.findings)
        if any(
            _identity(finding) == _identity(old) and set(finding.cases) <= set(old.cases)
            for old in base.findings
        )
    ]


def may_excuse(job: Job) -> bool:
    """The verdict `fail` hides whatever did not run, and an old finding must not excuse that."""
    return (
        len(job.checks) >= job.planned_checks
        and not job.bad_input
        and all(check.outcome != "error" for check in job.checks)
        and all(finding.kind != "bad_candidate" for finding in job.findings)
    )


def conclude(results: Sequence[Result], mistakes: Sequence[str]) -> tuple[Conclusion, str]:
    """With a title that says why."""
    failed = [result for result in results if result.state == "fail" and not _excused(result)]
    if failed:
        return "failure", f"{_kernels(failed)} failed"
    if mistakes:
        return "failure", f"{FILE_NAME} has a mistake"
    if found := [result for result in results if result.job.bad_input]:
        return "failure", f"Bad input: the op or a case of {_kernels(found)} has a mistake"
    for state, words in (("error", "ended in an error of the lab"), ("incomplete", "did not run")):
        if found := [result for result in results if result.state == state]:
            return "failure", f"{state.capitalize()}: checks of {_kernels(found)} {words}"
    if any(result.state == "cancelled" for result in results):
        return "cancelled", "A job was cancelled"
    if any(result.state == "fail" for result in results):
        return "success", "No finding is new"
    on_cpu = any(result.job.request.device == "cpu" for result in results)
    return "success", f"{_kernels(results)} passed{', not all on a GPU' if on_cpu else ''}"


def _excused(result: Result) -> bool:
    errors = {i for i, finding in enumerate(result.job.findings) if finding.severity == "error"}
    return result.excused and bool(errors) and errors <= set(result.on_base)


def _identity(finding: Finding) -> tuple[object, ...]:
    """A line's text, not its number, which any edit above it moves."""
    place = finding.shows_at and (finding.shows_at.file, finding.shows_at.source.strip())
    return finding.kind, finding.severity, finding.argument, place


def _kernels(results: Sequence[Result]) -> str:
    count = len({result.name for result in results})
    return f"{count} kernel{'' if count == 1 else 's'}"
