"""A review: the bot's work on one commit of a pull request or merge queue. Each is a check run."""

import secrets
from dataclasses import dataclass, field
from typing import Literal

from pydantic import Field

from kvet_schemas.base import Model
from kvet_service.github.commands import Options
from kvet_service.github.writes import Conclusion, Write


def new_id() -> str:
    return secrets.token_hex(8)


def subject_of(pull: int | None, commit: str | None) -> str:
    """What reviews follow one another on: a pull request, or a merge queue's commit."""
    return f"pull {pull}" if pull else f"commit {commit}"


class Run(Model):
    job_id: str
    command: str | None
    remark: str | None
    extra: bool  # a comment's options asked for it
    base_job_id: str | None = None  # the same checks on the base, if the job has findings


class Review(Model):
    id: str = Field(default_factory=new_id)
    repository: str
    installation: int
    pull: int | None  # None in a merge queue
    commit: str
    branch: str  # that it is to be merged into
    from_fork: bool = False
    approved_by: str | None = None
    options: Options | None = None  # of the comment that asked for it
    # Reviews of one round share their jobs, but for those that options ask for.
    round: str = Field(default_factory=new_id)
    stage: Literal["planning", "running", "ended"] = "planning"
    conclusion: Conclusion | None = None
    base: str | None = None
    only_new: bool = False
    runs: list[Run] = []
    remarks: list[str] = []
    mistakes: list[str] = []  # in kvet.toml, for which some of it did not run
    statuses: list[str] = []  # of its jobs, when they were last looked at
    told: int | None = None  # the last milestone that GitHub was told of

    @property
    def subject(self) -> str:
        return subject_of(self.pull, self.commit)

    @property
    def owner(self) -> str:
        """Of its jobs. No token's name holds a colon."""
        return f"github:{self.repository}"

    @property
    def unapproved(self) -> bool:
        return self.from_fork and not self.approved_by

    @property
    def untrusted(self) -> bool:
        """A merge queue's commit may hold a fork's code, and GitHub does not say."""
        return self.from_fork or self.pull is None


@dataclass
class Change:
    """What one step of the bot comes to. It is stored whole or not at all."""

    reviews: list[Review] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)

    def __iadd__(self, other: "Change") -> "Change":
        self.reviews += other.reviews
        self.writes += other.writes
        return self
