"""Turns a delivery into reviews.

Deliveries come late, twice or out of order. So one only prompts the bot to ask GitHub how the pull
request stands now.
"""

import logging

from kvet_schemas.reports import markdown
from kvet_service.github import commands
from kvet_service.github.api import Unavailable
from kvet_service.github.events import Ask, Delivery
from kvet_service.github.reporting import Reporter
from kvet_service.github.repository import Pull, Repository
from kvet_service.github.review_jobs import ReviewJobs
from kvet_service.github.reviews import Change, Review, subject_of
from kvet_service.github.writes import CommentWrite
from kvet_service.store.reviews import Reviews

log = logging.getLogger(__name__)

# GitHub may deliver a push before its API shows it.
TRIES_TO_SEE_A_PUSH = 5


class Intake:
    def __init__(
        self, repository: Repository, reviews: Reviews, jobs: ReviewJobs, reporter: Reporter
    ) -> None:
        self._repository, self._reviews = repository, reviews
        self._jobs, self._reporter = jobs, reporter

    def take(self, delivery: Delivery, attempts: int) -> Change:
        ask, sender = delivery.ask, delivery.sender
        if ask.kind == "change":
            return self._changed(ask, attempts)
        if ask.kind in ("enqueue", "dequeue"):
            return self._queue_changed(ask)
        if not self._repository.may_write(sender):
            log.info("%s: ignored %s, who has no write access", self._repository.name, sender)
            return Change()
        if ask.kind == "command":
            return self._commanded(ask, sender)
        assert ask.commit
        # The event of a check run names no pull request that comes from a fork.
        pulls = (
            [ask.pull] if ask.pull else self._reviews.pulls_at(self._repository.name, ask.commit)
        )
        change = Change()
        for number in pulls:
            if ask.kind == "rerun":
                change += self._rerun(number, ask.commit)
            elif number:
                change += self._approved(self._repository.pull(number), ask.commit, sender)
        return change

    def _changed(self, ask: Ask, attempts: int) -> Change:
        assert ask.pull and ask.updated_at
        pull = self._repository.pull(ask.pull)
        same_time = ask.updated_at == pull.updated_at
        behind = ask.updated_at > pull.updated_at or (same_time and ask.commit != pull.head.sha)
        if behind and attempts < TRIES_TO_SEE_A_PUSH:
            raise Unavailable(f"GitHub does not show the change of pull request {ask.pull} yet")
        latest = self._latest(pull.number)
        if pull.state != "open":
            return self._cancel(latest, "The pull request was closed.")
        return Change() if _covers(latest, pull) else self._start(self._review_of(pull))

    def _queue_changed(self, ask: Ask) -> Change:
        assert ask.commit
        latest, review = self._latest(None, ask.commit), self._review(None, ask.commit, ask.branch)
        if ask.kind == "enqueue":
            return Change() if latest else self._start(review)
        if latest:
            return self._cancel(latest, "The commit left the merge queue.")
        review.stage = "ended"  # so that the request for checks does nothing if it comes late
        return Change([review])

    def _commanded(self, ask: Ask, sender: str) -> Change:
        assert ask.pull
        pull = self._repository.pull(ask.pull)
        review = self._review_of(pull)
        try:
            commit, review.options = commands.parse(ask.text)
        except ValueError as mistake:
            return self._reply(ask, f"That is not a command:\n\n{_with_usage(str(mistake))}")
        if pull.state != "open":
            return self._reply(ask, "The pull request is closed.")
        if commit and not review.commit.startswith(commit):
            return self._reply(ask, f"The pull request is now at `{review.commit}`.")
        if review.unapproved:
            # A comment carries no commit, and a short hash is easy to forge.
            if commit != review.commit:
                line = markdown.block(
                    " ".join(["/kvet run", review.commit, *review.options.flags()])
                )
                return self._reply(ask, f"To approve a fork's commit, name it in full:\n\n{line}")
            review.approved_by = sender
        latest = self._latest(pull.number)
        if latest and _covers(latest, pull) and review.options.flags():
            review.round = latest.round
        return self._start(review)

    def _approved(self, pull: Pull, commit: str, sender: str) -> Change:
        review = self._review_of(pull)
        if pull.state != "open" or review.commit != commit or not review.unapproved:
            return Change()
        review.approved_by = sender
        return self._start(review)

    def _rerun(self, number: int | None, commit: str) -> Change:
        latest = self._latest(number, commit)
        assert latest
        if number is None:
            return self._start(self._review(None, commit, latest.branch))
        pull = self._repository.pull(number)
        if pull.state != "open" or pull.head.sha != commit:
            return Change()
        review = self._review_of(pull)
        if latest.commit == commit and latest.options and latest.options.flags():
            review.options = latest.options
        return self._start(review)

    def _review(self, pull: int | None, commit: str, branch: str) -> Review:
        name, installation = self._repository.name, self._repository.installation
        return Review(
            repository=name, installation=installation, pull=pull, commit=commit, branch=branch
        )

    def _review_of(self, pull: Pull) -> Review:
        review = self._review(pull.number, pull.head.sha, pull.base.ref)
        review.from_fork, review.approved_by = pull.from_fork, self._reviews.approver_of(review)
        return review

    def _latest(self, pull: int | None, commit: str | None = None) -> Review | None:
        return self._reviews.latest(self._repository.name, subject_of(pull, commit))

    def _start(self, review: Review) -> Change:
        latest = self._latest(review.pull, review.commit)
        change = self._cancel(latest, "A newer run took its place.", review.round)
        change += self._reporter.queued(review)
        return change

    def _cancel(self, review: Review | None, why: str, spared_round: str | None = None) -> Change:
        if review is None or review.stage == "ended":
            return Change()
        self._jobs.cancel(review, spared_round)
        return self._reporter.cancelled(review, why)

    def _reply(self, ask: Ask, text: str) -> Change:
        assert ask.pull
        write = CommentWrite(
            repository=self._repository.name,
            installation=self._repository.installation,
            pull=ask.pull,
            topic=f"reply to {ask.comment}",
            text=f"Nothing was run. {text}",
        )
        return Change(writes=[write])


def _covers(review: Review | None, pull: Pull) -> bool:
    if review is None or review.conclusion == "cancelled":
        return False
    return (review.commit, review.branch) == (pull.head.sha, pull.base.ref)


def _with_usage(mistake: str) -> str:
    return markdown.block(f"{mistake}\n\n{commands.USAGE}")
