"""Jobs, checks, workers, tokens and sessions."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, ForeignKey, Integer, Text, UniqueConstraint

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "jobs",
        Column("number", Integer, primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("owner", Text, nullable=False),
        Column("op", Text, nullable=False),
        Column("entry", Text, nullable=False),
        Column("seed", Text, nullable=False),
        Column("kernel", Text),
        Column("repository", Text),
        Column("commit", Text),
        Column("pull_request", Integer),
        Column("lineage", Text, nullable=False),
        Column("card", Text),
        Column("needs", Text, nullable=False),
        Column("priority", Integer, nullable=False),
        Column("idempotency_key", Text),
        Column("rerun_of", Text),
        Column("pruned", Boolean, nullable=False),
        Column("only_worker", Text),
        Column("status", Text, nullable=False),
        Column("verdict", Text),
        Column("reason", Text),
        Column("worker", Text),
        Column("holder", Text),
        Column("environment", Text),
        Column("fence", Integer, nullable=False),
        Column("lease_until", Double),
        Column("planned_checks", Integer, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("started_at", Double),
        Column("finished_at", Double),
        Column("time_spent", Text, nullable=False),
        Column("findings", Text, nullable=False),
        Column("coverage", Text, nullable=False),
        Column("request", Text, nullable=False),
        Column("log", Text, nullable=False),
        Column("repro", Text),
        UniqueConstraint("owner", "idempotency_key", name="one_job_for_a_key"),
    )
    op.create_index("jobs_by_status", "jobs", ["status", "number"])
    op.create_index("jobs_by_verdict", "jobs", ["verdict", "number"])
    op.create_index(
        "jobs_in_line", "jobs", ["status", "only_worker", "owner", "priority", "number", "needs"]
    )
    op.create_index("jobs_by_start", "jobs", ["owner", "started_at"])
    op.create_index("jobs_to_prune", "jobs", ["pruned", "finished_at"])
    for column in ("op", "owner", "repository", "pull_request", "card"):
        op.create_index(f"jobs_by_{column}", "jobs", [column, "number"])
    op.create_index("jobs_by_lineage", "jobs", ["lineage", "repository", "number"])
    op.create_table(
        "checks",
        Column("number", Integer, primary_key=True),
        Column("job_number", Integer, ForeignKey("jobs.number"), nullable=False),
        Column("mode", Text, nullable=False),
        Column("case_id", Text, nullable=False),
        Column("outcome", Text, nullable=False),
        Column("body", Text, nullable=False),
        UniqueConstraint("job_number", "mode", "case_id", name="one_check"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "captures",
        Column("job_number", Integer, ForeignKey("jobs.number"), primary_key=True),
        Column("files", Text, nullable=False),
    )
    op.create_table(
        "workers",
        Column("name", Text, primary_key=True),
        Column("holder", Text, nullable=False),
        Column("draining", Boolean, nullable=False),
        Column("heartbeat", Text, nullable=False),
        Column("seen_at", Double, nullable=False),
    )
    op.create_table(
        "tokens",
        Column("name", Text, primary_key=True),
        Column("role", Text, nullable=False),
        Column("digest", Text, nullable=False, unique=True),
        Column("created_at", Double, nullable=False),
    )
    op.create_table(
        "sessions",
        Column("digest", Text, primary_key=True),
        Column("token_name", Text, nullable=False),
        Column("seal", Text, nullable=False),
        Column("created_at", Double, nullable=False),
    )
