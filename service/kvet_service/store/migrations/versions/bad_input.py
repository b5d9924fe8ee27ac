"""Whether a job stopped for a mistake in its op."""

from alembic import op
from sqlalchemy import Boolean, Column, false

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column("jobs", Column("bad_input", Boolean, nullable=False, server_default=false()))
