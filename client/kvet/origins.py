"""Says which repository and commit a request's files come from."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from kvet.revisions import git
from kvet_schemas.project.building import Assembled
from kvet_schemas.requests import JobRequest, Origin
from kvet_schemas.trees import SourceError

# The last two names of `https://host/owner/name.git` or `git@host:owner/name`, and no password.
_REMOTE = re.compile(r"(?:\w+://[^/]+/|[^/:]+:(?!//))(?:.*/)?([\w.-]+/[\w.-]+?)(?:\.git)?/?")


class Placed(NamedTuple):
    request: JobRequest
    folder: str  # where the paths of its files start, from the top of the repository


def place(assembled: Assembled) -> Placed:
    """Fills in the request's origin."""
    request, root = assembled.request, Path(assembled.root).resolve()
    files = list(request.subject.files)
    if not files and request.origin.kernel is None:  # nothing of it lies in a repository
        return Placed(request, "")
    top = _ask(root, "rev-parse", "--show-toplevel") or os.environ.get("GITHUB_WORKSPACE", ".")
    remote = _REMOTE.fullmatch(_ask(root, "remote", "get-url", "origin") or "")
    of_workflow = os.environ.get("GITHUB_REPOSITORY") or None
    repository = remote[1] if remote else of_workflow
    pull = re.fullmatch(r"refs/pull/(\d+)/\w+", os.environ.get("GITHUB_REF", ""))
    origin = Origin(
        kernel=request.origin.kernel,
        repository=repository,
        commit=_ask(root, "rev-parse", "--verify", "HEAD") if _unchanged(root, files) else None,
        pull_request=int(pull[1]) if pull and repository == of_workflow else None,
    )
    folder = os.path.relpath(root, Path(top).resolve())
    return Placed(request.model_copy(update={"origin": origin}), folder)


def _unchanged(root: Path, files: list[str]) -> bool:
    status = ["status", "--porcelain", "--untracked-files=all", "--ignored", "--", *files]
    return not files or _ask(root, "--no-optional-locks", "--literal-pathspecs", *status) == ""


def _ask(folder: Path, *args: str) -> str | None:
    """None where there is no git, no repository or no answer."""
    try:
        return os.fsdecode(git("-C", str(folder), *args)).strip()
    except SourceError:
        return None
