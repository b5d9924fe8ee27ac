"""The GitHub bot's deliveries, reviews and pending writes."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.create_table(
        "github_deliveries",
        *_work(),
        Column("id", Text, nullable=False, unique=True),
        Column("line", Text, nullable=False),
        Column("done_at", Double),
    )
    op.create_index("deliveries_by_end", "github_deliveries", ["done_at"])
    op.create_table(
        "github_reviews",
        *_work(),
        Column("id", Text, nullable=False, unique=True),
        Column("repository", Text, nullable=False),
        Column("subject", Text, nullable=False),
        Column("commit", Text, nullable=False),
        Column("ended", Boolean, nullable=False),
    )
    op.create_index("reviews_by_subject", "github_reviews", ["repository", "subject", "number"])
    op.create_index("reviews_by_commit", "github_reviews", ["repository", "commit"])
    op.create_index("reviews_by_end", "github_reviews", ["ended"])
    op.create_table("github_writes", *_work(), Column("line", Text, nullable=False))
    op.create_table(
        "github_made",
        Column("key", Text, primary_key=True),
        Column("id", BigInteger, nullable=False),
    )
    op.create_table(
        "github_holds",
        Column("name", Text, primary_key=True),
        Column("holder", Text, nullable=False),
        Column("until", Double, nullable=False),
    )


def _work() -> list[Column[Any]]:
    return [
        Column("number", Integer, primary_key=True),
        Column("body", Text, nullable=False),
        Column("attempts", Integer, nullable=False),
        Column("due_at", Double, nullable=False),
    ]
