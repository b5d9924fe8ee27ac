"""The GitHub bot's reviews."""

from collections.abc import Callable

from sqlalchemy import ColumnElement, false, select, update

from kvet_service.github.reviews import Change, Review
from kvet_service.store.bot_lead import Lead
from kvet_service.store.bot_tables import ReviewRow
from kvet_service.store.database import Database
from kvet_service.store.inbox import mark_done
from kvet_service.store.outbox import add_write


class Reviews:
    def __init__(self, database: Database, lead: Lead, clock: Callable[[], float]) -> None:
        self._database, self._lead, self._clock = database, lead, clock

    def apply(self, change: Change, done: str | None = None) -> None:
        """In one transaction with the end of the delivery `done`, which led to it."""
        with self._lead.writing() as session:
            for review in change.reviews:
                row = session.scalar(select(ReviewRow).where(ReviewRow.id == review.id))
                row = row or ReviewRow(id=review.id, repository=review.repository)
                row.subject, row.commit = review.subject, review.commit
                row.body, row.ended = review.model_dump_json(), review.stage == "ended"
                row.attempts, row.due_at = 0, 0
                session.add(row)
            for write in change.writes:
                add_write(session, write)
            if done:
                mark_done(session, done, self._clock())

    def due(self) -> list[tuple[Review, int]]:
        """Those that have not ended, each with the attempts that its next step has had."""
        query = select(ReviewRow.body, ReviewRow.attempts).order_by(ReviewRow.number)
        query = query.where(ReviewRow.ended == false(), ReviewRow.due_at <= self._clock())
        with self._database.reading() as session:
            return [(Review.model_validate_json(body), n) for body, n in session.execute(query)]

    def postpone(self, review_id: str, due_at: float) -> None:
        with self._lead.writing() as session:
            own = update(ReviewRow).where(ReviewRow.id == review_id)
            session.execute(own.values(due_at=due_at, attempts=ReviewRow.attempts + 1))

    def latest(self, repository: str, subject: str) -> Review | None:
        return next(iter(self._newest(repository, ReviewRow.subject == subject, 1)), None)

    def pulls_at(self, repository: str, commit: str) -> list[int | None]:
        """Those for which the commit was reviewed. None stands for the merge queue."""
        reviews = self._newest(repository, ReviewRow.commit == commit)
        return list(dict.fromkeys(review.pull for review in reviews))

    def approver_of(self, review: Review) -> str | None:
        """Who approved this commit of this pull request before."""
        same = (ReviewRow.commit == review.commit) & (ReviewRow.subject == review.subject)
        approvers = (earlier.approved_by for earlier in self._newest(review.repository, same))
        return next(filter(None, approvers), None)

    def _newest(
        self, repository: str, condition: ColumnElement[bool], most: int | None = None
    ) -> list[Review]:
        query = select(ReviewRow.body).where(ReviewRow.repository == repository, condition)
        with self._database.reading() as session:
            bodies = session.scalars(query.order_by(ReviewRow.number.desc()).limit(most))
            return [Review.model_validate_json(body) for body in bodies]
