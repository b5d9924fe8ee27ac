"""What waits to be written to GitHub. Writes with the same `line` are sent in order."""

from typing import Any, Literal

from pydantic import Field

from kvet_schemas.base import Model

CHECK_NAME = "kernelvet"
# Never `neutral` or `skipped`, which satisfy a required check.
Conclusion = Literal["success", "failure", "cancelled", "action_required"]


class Annotation(Model):
    path: str
    start_line: int
    end_line: int
    annotation_level: Literal["warning", "failure"]
    title: str
    message: str


class Button(Model):
    label: str
    description: str
    identifier: str


class Output(Model):
    title: str
    summary: str
    annotations: list[Annotation] = Field([], max_length=50)


class CheckRun(Model):
    """As GitHub takes it."""

    status: Literal["queued", "in_progress", "completed"]
    conclusion: Conclusion | None = None
    details_url: str | None = None
    output: Output
    actions: list[Button] = []

    def body(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)


class _Write(Model):
    repository: str
    installation: int


class CheckWrite(_Write):
    """Creates a review's check run, or updates it."""

    kind: Literal["check"] = "check"
    subject: str
    review: str
    commit: str
    check_run: CheckRun
    annotations_before: int = 0  # GitHub appends them, so none may be sent twice

    @property
    def line(self) -> str:
        """All of a pull request's, as the check run that was created last is the one to count."""
        return f"{self.repository} checks of {self.subject}"


class CommentWrite(_Write):
    """Creates the comment on a topic, or edits it. It replaces any such write that still waits."""

    kind: Literal["comment"] = "comment"
    pull: int
    topic: str
    text: str
    only_edit: bool = False  # not worth a comment, unless one would be left out of date

    @property
    def line(self) -> str:
        return f"{self.repository} comment on {self.pull}: {self.topic}"

    @property
    def marker(self) -> str:
        return f"<!-- kernelvet {self.topic} -->\n"


Write = CheckWrite | CommentWrite
