"""Connections, transactions and migrations, for SQLite and PostgreSQL."""

import re
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection, create_engine, event, exc, func, select, text
from sqlalchemy.orm import Session

PATIENCE_S = 5
MOST_CONNECTIONS = 50
FULL_FOR_S = 10  # after a write that found no room
_DISK_FULL = {"SQLITE_FULL", "53100"}
_MIGRATION_LOCK = 0x6B766574


class Database:
    def __init__(self, url: str, patience_s: float = PATIENCE_S) -> None:
        """`patience_s` is how long PostgreSQL may take to answer."""
        url = re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", url)
        self._sqlite = url.startswith("sqlite")
        self._full_until = 0.0
        # To open SQLite costs more than a query, while PostgreSQL has few connections to give.
        kept = MOST_CONNECTIONS if self._sqlite else 10
        self.engine = create_engine(
            url,
            connect_args={"timeout": 30} if self._sqlite else {},
            pool_size=kept,
            max_overflow=MOST_CONNECTIONS - kept,
            pool_pre_ping=not self._sqlite,
            pool_use_lifo=True,
        )
        self._writer = self.engine.execution_options(writes=True)
        # SQLite makes a second writer sleep and poll. A lock wakes it at once.
        self._one_writer: AbstractContextManager[Any] = (
            threading.Lock() if self._sqlite else nullcontext()
        )
        if self._sqlite:
            event.listen(self.engine, "connect", _configure_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)
        else:
            from kvet_service.store.postgres import Connector  # its driver is optional

            event.listen(self.engine, "do_connect", Connector(patience_s).connect)

    def migrate(self) -> None:
        """Brings the tables up to date. Several processes may try at once."""
        config = Config()
        folder = Path(__file__).with_name("migrations")
        config.set_main_option("script_location", str(folder).replace("%", "%%"))
        with self._writer.begin() as connection:
            if not self._sqlite:
                # A migration may take long. So this connection does not go back to the pool.
                driver: Any = connection.connection.driver_connection
                driver.patience_s = float("inf")
                connection.detach()
                connection.execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"))
            config.attributes["connection"] = connection
            command.upgrade(config, "head")

    def reading(self) -> Session:
        return Session(self.engine)

    @contextmanager
    def writing(self, alone_on: str | None = None) -> Iterator[Session]:
        """Transactions with the same `alone_on` run one after another, as all do on SQLite."""
        with self._one_writer, Session(self._writer, expire_on_commit=False) as session:
            if alone_on and not self._sqlite:
                session.execute(select(func.pg_advisory_xact_lock(func.hashtext(alone_on))))
            try:
                yield session
                session.commit()
            except exc.OperationalError as error:
                codes = {
                    getattr(error.orig, name, None) for name in ("sqlite_errorname", "sqlstate")
                }
                if codes & _DISK_FULL:
                    self._full_until = time.monotonic() + FULL_FOR_S
                raise

    def ping(self) -> None:
        """A database whose disk is full still answers queries."""
        with self.reading() as session:
            session.execute(text("SELECT 1"))
        file = self.engine.url.database if self._sqlite else None
        if time.monotonic() < self._full_until or (file and not shutil.disk_usage(file).free):
            raise OSError("the database's disk is full")


def is_outage(error: Exception) -> bool:
    dropped = isinstance(error, exc.DBAPIError) and error.connection_invalidated
    return dropped or isinstance(error, exc.OperationalError | exc.TimeoutError)


def _configure_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None  # `_begin_sqlite` starts transactions instead of the driver
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA foreign_keys = ON")


def _begin_sqlite(connection: Connection) -> None:
    # A transaction that reads first and writes later would fail, not wait, beside another writer.
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
