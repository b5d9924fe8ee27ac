"""The GitHub bot's tables. Work that failed is tried again at `due_at`."""

from sqlalchemy import BigInteger, Index
from sqlalchemy.orm import Mapped, mapped_column

from kvet_service.store.tables import Table


class _Work:
    number: Mapped[int] = mapped_column(primary_key=True)
    body: Mapped[str]
    attempts: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[float] = mapped_column(default=0)


class DeliveryRow(_Work, Table):
    __tablename__ = "github_deliveries"
    __table_args__ = (Index("deliveries_by_end", "done_at"),)

    id: Mapped[str] = mapped_column(unique=True)
    line: Mapped[str]  # those of one line are taken in order
    done_at: Mapped[float | None]


class ReviewRow(_Work, Table):
    __tablename__ = "github_reviews"
    __table_args__ = (
        Index("reviews_by_subject", "repository", "subject", "number"),
        Index("reviews_by_commit", "repository", "commit"),
        Index("reviews_by_end", "ended"),
    )

    id: Mapped[str] = mapped_column(unique=True)
    repository: Mapped[str]
    subject: Mapped[str]
    commit: Mapped[str]
    ended: Mapped[bool]


class WriteRow(_Work, Table):
    __tablename__ = "github_writes"

    line: Mapped[str]


class MadeRow(Table):
    """GitHub's id of a check run or comment."""

    __tablename__ = "github_made"

    key: Mapped[str] = mapped_column(primary_key=True)
    id: Mapped[int] = mapped_column(BigInteger)


class HoldRow(Table):
    """The lead, or the rate limit of an installation."""

    __tablename__ = "github_holds"

    name: Mapped[str] = mapped_column(primary_key=True)
    holder: Mapped[str] = mapped_column(default="")
    until: Mapped[float]
