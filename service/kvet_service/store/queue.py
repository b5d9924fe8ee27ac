"""The jobs that wait."""

from collections import Counter
from collections.abc import Callable, Sequence

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session, aliased

from kvet_schemas.jobs import JobSummary
from kvet_schemas.workers import Worker
from kvet_service import turns
from kvet_service.placement import Needs, why_it_waits
from kvet_service.store.database import Database
from kvet_service.store.jobs import summary_of
from kvet_service.store.tables import JobRow


class Queue:
    def __init__(self, database: Database, only_worker: str | None) -> None:
        self._database = database
        self._waits = (JobRow.status == "queued") & (JobRow.only_worker == only_worker)
        self._lines = _Lines(self._waits)

    def wanted(self) -> list[Needs]:
        """Each kind of job that waits to be claimed."""
        with self._database.reading() as session:
            return [Needs.model_validate_json(kind) for kind in self._kinds(session)]

    def explain(self, job: JobSummary, online: Sequence[Worker]) -> None:
        """Fills in the place and the reason of a job that waits."""
        own = select(JobRow.number, JobRow.priority, JobRow.in_batch, JobRow.needs)
        with self._database.reading() as session:
            if not (found := session.execute(own.where(JobRow.id == job.id, self._waits)).first()):
                return
            number, priority, in_batch, needs = found
            older = select(func.count()).where(self._line(job.owner, priority, in_batch))
            count = session.scalar(older.where(JobRow.number < number)) or 0
            job.place = turns.place(job.owner, priority, in_batch, count, self._lines.read(session))
        job.reason = _reason(job.reason, needs, online)

    def head(self, limit: int, online: Sequence[Worker]) -> tuple[list[JobSummary], Counter[str]]:
        """The jobs that go next, each explained, and how many jobs each owner has waiting."""
        places: dict[int, int] = {}
        lengths: Counter[str] = Counter()
        with self._database.reading() as session:
            lines = self._lines.read(session)
            for line in lines:
                lengths[line.owner] += line.length
                if turns.place(*line.key, 0, lines) > limit:
                    continue
                query = select(JobRow.number).where(self._line(*line.key))
                numbers = session.scalars(query.order_by(JobRow.number).limit(limit))
                for older, number in enumerate(numbers):
                    places[number] = turns.place(*line.key, older, lines)
            first = sorted(places, key=places.__getitem__)[:limit]
            rows = session.scalars(select(JobRow).where(JobRow.number.in_(first))).all()
        jobs = []
        for row in sorted(rows, key=lambda row: places[row.number]):
            reason = _reason(row.reason, row.needs, online)
            explained = {"place": places[row.number], "reason": reason}
            jobs.append(summary_of(row).model_copy(update=explained))
        return jobs, lengths

    def lock_next(self, session: Session, suits: Callable[[Needs], bool]) -> JobRow | None:
        kinds = self._kinds(session)
        if not (suited := [kind for kind in kinds if suits(Needs.model_validate_json(kind))]):
            return None
        query = select(JobRow).where(JobRow.needs.in_(suited)).order_by(JobRow.number).limit(1)
        query = query.with_for_update(skip_locked=True)
        for line in turns.in_turn(self._lines.read(session)):
            if row := session.scalar(query.where(self._line(*line.key))):
                return row
        return None

    def _kinds(self, session: Session) -> Sequence[str]:
        return session.scalars(select(JobRow.needs).where(self._waits).distinct()).all()

    def _line(self, owner: str, priority: int, in_batch: bool) -> ColumnElement[bool]:
        same = (JobRow.priority == priority) & (JobRow.in_batch == in_batch)
        return self._waits & (JobRow.owner == owner) & same


def _reason(why_requeued: str | None, needs: str, online: Sequence[Worker]) -> str:
    now = why_it_waits(Needs.model_validate_json(needs), online)
    return f"{now}; it runs again, as {why_requeued}" if why_requeued else now


class _Lines:
    """Built once, as building this query takes longer than running it."""

    def __init__(self, waits: ColumnElement[bool]) -> None:
        other = aliased(JobRow)
        same_owner = other.owner == JobRow.owner
        running = select(func.count()).where(same_owner, other.status == "running")
        served_at = select(func.max(other.started_at)).where(same_owner)
        key = (JobRow.owner, JobRow.priority, JobRow.in_batch)
        self._query = (
            select(*key, func.count(), func.min(JobRow.number))
            .add_columns(running.scalar_subquery(), func.coalesce(served_at.scalar_subquery(), 0))
            .where(waits)
            .group_by(*key)
        )

    def read(self, session: Session) -> list[turns.Line]:
        return [turns.Line._make(row) for row in session.execute(self._query)]
