"""Batches, what their jobs share, and what they are ranked by."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, ForeignKey, Integer, Text, UniqueConstraint, false

revision = "5"
down_revision = "4"


def upgrade() -> None:
    op.create_table(
        "batches",
        Column("number", Integer, primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("owner", Text, nullable=False),
        Column("idempotency_key", Text),
        Column("digest", Text, nullable=False),
        Column("created_at", Double, nullable=False),
        UniqueConstraint("owner", "idempotency_key", name="one_batch_for_a_key"),
    )
    op.create_table(
        "shared_parts",
        Column("batch", Text, ForeignKey("batches.id"), primary_key=True),
        Column("name", Text, primary_key=True),
        Column("part", Text, nullable=False),
    )
    op.add_column("jobs", Column("in_batch", Boolean, nullable=False, server_default=false()))
    kinds = {"batch": Text, "position": Integer, "accepted": Boolean, "cause": Text}
    for name, kind in (kinds | {"time_us": Double, "speedup": Double}).items():
        op.add_column("jobs", Column(name, kind))
    op.drop_index("jobs_in_line", "jobs")
    line = ["status", "only_worker", "owner", "priority", "in_batch"]
    op.create_index("jobs_in_line", "jobs", [*line, "number", "needs"])
    op.create_index("jobs_by_batch", "jobs", ["batch", "position"])
    rank = ["batch", "status", "verdict", "op", "card", "time_us"]
    op.create_index("jobs_by_rank", "jobs", [*rank, "speedup", "accepted", "pruned"])
