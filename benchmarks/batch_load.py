"""How the service answers with a batch of 10,000 solutions: batch_load.py [DATABASE_URL]

The database must be empty; by default it is SQLite in a temporary folder. No kernel runs: this
script plays the worker. Its peer is the same jobs, sent one by one.
"""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from service_load import CASE, REQUEST, SLOT, service
from sqlalchemy import update

from kvet_schemas import limits, sharing
from kvet_service.store.database import Database
from kvet_service.store.tables import JobRow

PROBLEMS, ALONE = 100, 200
LINE = 'y = tl.load(x + offsets[:, None], mask=offsets < n, other=0.0)  # "row"\n'


def solution(number: int) -> dict[str, object]:
    files = {
        "k.py": f"# {number}\n{LINE * 90}",
        "problem.py": f"# {number % PROBLEMS}\n{LINE * 30}",
    }
    candidate = {"entry": "k.py:f", "files": files}
    return REQUEST | {"candidate": candidate, "origin": {"kernel": f"solution {number}"}}


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def show(what: str, call: Callable[[], object], times: int = 9) -> None:
    print(f"{what}: {1000 * statistics.median(seconds(call) for _ in range(times)):.0f} ms")


def main(url: str, folder: str) -> None:
    jobs, shared = sharing.packed(map(solution, range(limits.BATCH_JOBS)))
    body = json.dumps({"jobs": jobs, "shared": shared}).encode()
    with service(url, folder) as (http, process), ThreadPoolExecutor(2) as pool:

        def work() -> None:
            lease = http.post("/v1/workers/w/claim", json={"slot": SLOT}).json()
            checks = [{"mode": "eager", "case": CASE, "outcome": "passed"}]
            report = {"fence": lease["fence"], "checks": checks, "ending": {}}
            http.post(f"/v1/workers/w/jobs/{lease['job_id']}", json=report)

        show("a job sent alone", lambda: http.post("/v1/jobs", json=solution(0)), ALONE)
        show("claiming and finishing it", work, ALONE)
        start = time.perf_counter()
        sending = pool.submit(http.post, "/v1/batches", content=body, timeout=600)

        def probe(call: Callable[[], object]) -> float:
            longest = 0.0
            while not sending.done():
                longest = max(longest, seconds(call))
                time.sleep(0.02)
            return longest

        beating = pool.submit(probe, lambda: http.put("/v1/workers/idle", json={"slots": []}))
        health = probe(lambda: http.get("/healthz"))
        path = sending.result().headers["location"]
        print(f"{len(jobs):,} jobs in {len(body) / 2**20:.0f} MiB: ", end="")
        print(f"{time.perf_counter() - start:.1f} s, in which /healthz took at most {health:.2f} s")
        print(f"and a worker's heartbeat, which writes, at most {beating.result():.2f} s")
        print(f"the service's memory: {process.memory_info().rss / 2**20:.0f} MiB")
        show("claiming and finishing one of them", work)
        show("the totals while it is queued", lambda: http.get(path, params={"limit": 0}))
        scored = {"time_us": JobRow.number * 7919 % 1000 + 1, "speedup": JobRow.number % 3}
        with Database(url, patience_s=60).writing() as session:
            session.execute(update(JobRow).values(status="finished", verdict="pass", **scored))
        show("the totals when all have passed", lambda: http.get(path, params={"limit": 0}))
        for offset in (0, len(jobs) - 50):
            page = f"{path}/ranking?offset={offset}"
            show(f"50 of the ranking from {offset}", lambda page=page: http.get(page))
        show("the list of jobs", lambda: http.get("/v1/jobs"))
        show("all its jobs", lambda: http.get(path), 3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as data:
        main(sys.argv[1] if sys.argv[1:] else f"sqlite:///{data}/kvet.db", data)
