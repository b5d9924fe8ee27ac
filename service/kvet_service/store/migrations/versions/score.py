"""A solution's score by its benchmark's own rule."""

from alembic import op
from sqlalchemy import Column, Text

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.add_column("jobs", Column("score", Text))
