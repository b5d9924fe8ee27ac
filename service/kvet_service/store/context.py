"""What a job belongs to: its batch, and the problem that it solves."""

from typing import NamedTuple

from kvet_schemas.base import Model
from kvet_schemas.problems import Problem
from kvet_service.store.database import Database
from kvet_service.store.jobs import find, shown_request


class Context(NamedTuple):
    batch: str | None
    problem: Problem | None


class _Request(Model):
    problem: Problem | None = None


def context(database: Database, job_id: str) -> Context:
    """A pruned job shows no files, and so no problem."""
    with database.reading() as session:
        if (row := find(session, job_id)).pruned:
            return Context(row.batch, None)
        return Context(row.batch, _Request.model_validate_json(shown_request(session, row)).problem)
