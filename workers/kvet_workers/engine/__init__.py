"""Plans a job, deals its checks out to an executor, and diagnoses the results. No torch."""

from kvet_workers.engine.job import run

__all__ = ["run"]
