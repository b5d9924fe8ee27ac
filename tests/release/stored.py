"""Reads frozen/."""

import json
import shutil
import time
from pathlib import Path

from sqlalchemy import MetaData, func, select

from kvet_service.store.database import Database

FROZEN = Path(__file__).with_name("frozen")


def frozen(name):
    return json.loads((FROZEN / f"{name}.json").read_text())


ROWS = frozen("rows")
JOBS = {row["id"]: row for row in ROWS["jobs"]}
TOKENS = frozen("secrets")["tokens"]


def job_where(**columns):
    """The newest that matches."""
    return [row for row in ROWS["jobs"] if columns.items() <= row.items()][-1]


def checks_of(job):
    return [json.loads(row["body"]) for row in ROWS["checks"] if row["job_number"] == job["number"]]


def restore(url):
    """Fills an empty database, with no help from today's tables or migrations."""
    engine, tables = Database(url).engine, MetaData()
    is_sqlite = engine.dialect.name == "sqlite"
    # However old the files get, the browser has just signed in and the worker has just stopped.
    recent = {"sessions": {"created_at": time.time()}, "workers": {"seen_at": time.time() - 60}}
    with engine.begin() as connection:
        for sql in (
            (FROZEN / f"{'sqlite' if is_sqlite else 'postgres'}.sql").read_text().splitlines()
        ):
            connection.exec_driver_sql(sql)
        tables.reflect(connection)
        for name, rows in ROWS.items():
            table = tables.tables[name]
            connection.execute(table.insert(), [row | recent.get(name, {}) for row in rows])
            if "number" in table.c and not is_sqlite:
                last = max(row["number"] for row in rows)
                connection.execute(select(func.setval(f"{name}_number_seq", last)))
    engine.dispose()


def copy_project(folder):
    return Path(shutil.copytree(FROZEN / "project", folder / "project"))


def as_far_as(old, new):
    """`new` without the keys that `old` lacks. It equals `old` if nothing was lost or changed."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(old[key], value) for key, value in new.items() if key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_far_as, old, new))
    return new
