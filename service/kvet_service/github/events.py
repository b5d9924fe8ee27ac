"""Reads a webhook's payload for the little that it asks of the bot."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from kvet_schemas.base import Model
from kvet_service.github.commands import is_command

APPROVE = "approve"  # the identifier of a check run's button
Sha = Annotated[str, Field(pattern="^[0-9a-f]{40,64}$")]


class Ask(Model):
    kind: Literal["change", "command", "approve", "rerun", "enqueue", "dequeue"]
    pull: int | None = None
    commit: str | None = None
    updated_at: datetime | None = None  # of the pull request, when it changed
    branch: str = ""  # that a merge queue merges into
    comment: int | None = None
    text: str = ""  # that comment's first line


class Delivery(Model):
    repository: str
    installation: int | None
    sender: str
    ask: Ask


class _Numbered(Model):
    id: int


class _Repository(Model):
    full_name: str = Field(pattern=r"^[\w.-]+/[\w.-]+$")


class _User(Model):
    login: str
    type: str = "User"


class _Event(Model):
    action: str
    repository: _Repository
    installation: _Numbered | None = None
    sender: _User

    def ask(self) -> Ask | None:
        raise NotImplementedError


class _Head(Model):
    sha: Sha


class _Pull(Model):
    number: int
    head: _Head
    updated_at: datetime


class _PullRequest(_Event):
    pull_request: _Pull
    changes: dict[str, object] = {}

    def ask(self) -> Ask | None:
        retargeted = self.action == "edited" and "base" in self.changes
        if not retargeted and self.action not in ("opened", "reopened", "synchronize", "closed"):
            return None
        pull = self.pull_request
        return Ask(
            kind="change", pull=pull.number, commit=pull.head.sha, updated_at=pull.updated_at
        )


class _Review(Model):
    state: str
    commit_id: Sha


class _PullRequestReview(_Event):
    pull_request: _Pull
    review: _Review

    def ask(self) -> Ask | None:
        if (self.action, self.review.state.lower()) != ("submitted", "approved"):
            return None
        return Ask(kind="approve", pull=self.pull_request.number, commit=self.review.commit_id)


class _Issue(Model):
    number: int
    pull_request: object = None


class _Comment(_Numbered):
    body: str


class _IssueComment(_Event):
    issue: _Issue
    comment: _Comment

    def ask(self) -> Ask | None:
        line = self.comment.body.strip().partition("\n")[0].strip()
        on_pull = self.issue.pull_request is not None
        if self.action != "created" or self.sender.type == "Bot" or not on_pull:
            return None
        ask = Ask(kind="command", pull=self.issue.number, comment=self.comment.id, text=line)
        return ask if is_command(line) else None


class _Checked(Model):
    head_sha: Sha


class _Button(Model):
    identifier: str


class _CheckRun(_Event):
    check_run: _Checked
    requested_action: _Button | None = None

    def ask(self) -> Ask | None:
        if self.action == "rerequested":
            return Ask(kind="rerun", commit=self.check_run.head_sha)
        if self.requested_action and self.requested_action.identifier == APPROVE:
            return Ask(kind="approve", commit=self.check_run.head_sha)
        return None


class _CheckSuite(_Event):
    check_suite: _Checked

    def ask(self) -> Ask | None:
        ask = Ask(kind="rerun", commit=self.check_suite.head_sha)
        return ask if self.action == "rerequested" else None


class _Group(_Checked):
    base_ref: str


class _MergeGroup(_Event):
    merge_group: _Group

    def ask(self) -> Ask | None:
        group = self.merge_group
        if self.action not in ("checks_requested", "destroyed"):
            return None
        return Ask(
            kind="dequeue" if self.action == "destroyed" else "enqueue",
            commit=group.head_sha,
            branch=group.base_ref.removeprefix("refs/heads/"),
        )


EVENTS: dict[str, type[_Event]] = {
    "pull_request": _PullRequest,
    "pull_request_review": _PullRequestReview,
    "issue_comment": _IssueComment,
    "check_run": _CheckRun,
    "check_suite": _CheckSuite,
    "merge_group": _MergeGroup,
}


def read(event: str, payload: bytes) -> Delivery | None:
    """None if it asks nothing. Raises ValidationError if it is not that event's payload."""
    if event not in EVENTS:
        return None
    found = EVENTS[event].model_validate_json(payload)
    if (ask := found.ask()) is None:
        return None
    return Delivery(
        repository=found.repository.full_name,
        installation=found.installation.id if found.installation else None,
        sender=found.sender.login,
        ask=ask,
    )
