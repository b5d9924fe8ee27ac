"""A job's files as a form, and the job's request with the edited ones."""

from collections.abc import Mapping, Sequence

from pydantic import ValidationError

from kvet_schemas.findings import Finding
from kvet_schemas.reports.results import places
from kvet_schemas.requests import JobRequest
from kvet_schemas.sources import entry_file
from kvet_service.pages.draft_files import MOST_FILES, Mistakes, field, require_syntax

LONGEST_FILE = 300_000


def offered(request: JobRequest, findings: Sequence[Finding]) -> dict[str, str]:
    """First the files that findings point to, then the entry's."""
    files = request.subject.files
    blamed = [place.file for finding in findings for _, place in places(finding)]
    names = dict.fromkeys([*blamed, entry_file(request.subject.entry) or "", *files])
    fitting = [name for name in names if name in files and len(files[name]) <= LONGEST_FILE]
    return {name: files[name] for name in fitting[:MOST_FILES]}


def edited(request: JobRequest, texts: Mapping[str, str]) -> JobRequest:
    """With the same cases and modes, which is what can show that a finding is fixed."""
    subject = request.subject
    for number, (name, text) in enumerate(texts.items()):
        if text != subject.files[name]:
            require_syntax(name, text, field("source", number))
    candidate = dict(subject) | {"files": subject.files | dict(texts)}
    # It is no longer the code of its commit, and must stay out of its repository's history.
    origin = {"kernel": request.origin.kernel}
    try:
        return JobRequest.model_validate(dict(request) | {"candidate": candidate, "origin": origin})
    except ValidationError as error:
        raise Mistakes(form=error.errors()[0]["msg"].removeprefix("Value error, ")) from None
