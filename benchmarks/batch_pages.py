"""How fast the pages of a batch of 10,000 jobs open: batch_pages.py [DATABASE_URL]

It needs what pages.py does. Its peer is the list of jobs, in the same lab.
"""

import sys

from pages import empty_lab, print_times
from service_load import REQUEST
from sqlalchemy import String, case, cast, text, update

from kvet_schemas.limits import BATCH_JOBS
from kvet_service.store.database import Database
from kvet_service.store.tables import JobRow


def finish(database: Database) -> None:
    """Nine in ten end, over 100 ops, and one in seven of those fails."""
    number = JobRow.number
    ended = {
        "status": "finished",
        "verdict": case((number % 7 == 0, "fail"), else_="pass"),
        "op": "problem" + cast(number % 100, String),
        "time_us": number * 7919 % 1000 + 1,
        "speedup": number % 3,
    }
    with database.writing() as session:
        session.execute(update(JobRow).where(number <= BATCH_JOBS * 0.9).values(ended))
        if database.engine.name == "postgresql":
            session.execute(text("ANALYZE"))


def main(given_url: str | None = None) -> None:
    with empty_lab(given_url) as (url, http):
        jobs = [REQUEST | {"origin": {"kernel": f"solution {n}"}} for n in range(BATCH_JOBS)]
        batch = http.post("/v1/batches", json={"jobs": jobs}, timeout=600).json()["id"]
        finish(Database(url, patience_s=60))
        paths = [
            ("jobs", "/jobs"),
            ("the batches", "/batches"),
            ("the batch", f"/batches/{batch}"),
            ("its last ranks and jobs", f"/batches/{batch}?ranks=7700&jobs={BATCH_JOBS - 25}"),
            ("its jobs that failed", f"/jobs?batch={batch}&verdict=fail"),
        ]
        print_times(http, f"{BATCH_JOBS:,} jobs", paths)


if __name__ == "__main__":
    main(*sys.argv[1:])
