"""How fast the dashboard's pages open in a large lab: pages.py [DATABASE_URL]

The database must be empty; by default it is SQLite in a temporary folder. No kernel runs: this
script plays the worker. It needs Playwright, and `chromium` on the PATH.
"""

import itertools
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx
from playwright.sync_api import Page, sync_playwright
from service_load import CASE, SLOT, fill, service, submit
from sqlalchemy import String, case, cast, text, update

from kvet_service.store.database import Database
from kvet_service.store.tables import JobRow

JOBS, CHECKS, QUEUED, VISITS = 100_000, 2_000, 200, 9
BATCH = 10_000  # few enough for the time that the store gives a statement
SOURCE = "".join(f"def helper_{n}(x):\n    return x * {n}  # a comment\n\n" for n in range(80))
CANDIDATE = {"files": {"kernel.py": SOURCE}, "entry": "kernel.py:helper_0"}
TIMING = {"subject": "candidate", "phase": "forward", "clock": "graph", "samples": 15}
TIMING |= {"median_us": 50, "low_us": 49, "high_us": 51}
FINDING = {"kind": "out_of_bounds", "mode": "bounds", "message": "reads past the end", "case": CASE}
FINDING |= {"location": {"file": "kernel.py", "line": 200}}
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def finished(http: httpx.Client, checks: list[dict], **fields: object) -> str:
    job_id = submit(http, candidate=CANDIDATE, **fields)
    fence = http.post("/v1/workers/w/claim", json={"slot": SLOT}).json()["fence"]
    findings = [finding for check in checks for finding in check.get("findings", [])][:3]
    body = {"fence": fence, "checks": checks, "findings": findings, "ending": {}}
    http.post(f"/v1/workers/w/jobs/{job_id}", json=body)
    return job_id


def large_job(http: httpx.Client) -> str:
    """As many named cases as a request may have, in two modes. One check in ten fails."""
    checks = []
    for n, mode in itertools.product(range(CHECKS // 2), ["bounds", "eager"]):
        result = {"outcome": "passed"} if n % 10 else {"outcome": "failed", "findings": [FINDING]}
        checks.append({"mode": mode, "case": CASE | {"id": f"{n + 1}x4 fp32"}, **result})
    return finished(http, checks, shapes=[[n + 1, 4] for n in range(CHECKS // 2)])


def vary(database: Database, after: int) -> None:
    """Spreads the newer jobs over kernels, repositories, ops, cards and verdicts."""
    number = JobRow.number
    kernel = "kernel" + cast(number % 50, String)
    spread = {
        "kernel": kernel,
        "lineage": kernel,
        "repository": "lab/repository" + cast(number % 5, String),
        "pull_request": number // 20 + 1,
        "op": case((number % 2 == 0, "rmsnorm"), else_="softmax"),
        "card": case((number % 2 == 0, "NVIDIA H100"), else_="NVIDIA A100"),
        "verdict": case((number % 7 == 0, "fail"), else_="pass"),
    }
    with database.writing() as session:
        session.execute(update(JobRow).where(number > after).values(spread))
        if database.engine.name == "postgresql":
            session.execute(text("ANALYZE"))


def measure(http: httpx.Client, page: Page, path: str) -> str:
    answers, drawn = [], []
    for _ in range(VISITS):
        start = time.perf_counter()
        size = len(http.get(path).content)
        answers.append(1000 * (time.perf_counter() - start))
        page.goto(str(http.base_url.join(path)))
        # A frame after `load`, so that layout and painting count.
        frame = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
        drawn.append(page.evaluate(f"{frame}.then(() => performance.now())"))
    return f"{statistics.median(answers):6.0f} {statistics.median(drawn):6.0f} {size / 1000:6.0f}"


@contextmanager
def empty_lab(url: str | None) -> Iterator[tuple[str, httpx.Client]]:
    """The database's URL, and a client of its service."""
    with tempfile.TemporaryDirectory() as folder:
        url = url or f"sqlite:///{folder}/kvet.db"
        with service(url, folder) as (http, _):
            if http.get("/v1/jobs").json()["jobs"]:
                sys.exit("the database must be empty")
            yield url, http


def print_times(http: httpx.Client, holding: str, paths: list[tuple[str, str]]) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(extra_http_headers=dict(http.headers))
        print(f"{holding}. Medians of {VISITS}, in ms; sizes in kB")
        print("answer  drawn   size")
        for label, path in paths:
            print(measure(http, page, path), label, flush=True)


def main(given_url: str | None = None) -> None:
    with empty_lab(given_url) as (url, http):
        timed = {"mode": "bench", "case": CASE, "outcome": "passed", "timings": [TIMING]}
        small = finished(http, [timed | {"mode": "eager", "timings": []}, timed])
        database = Database(url)
        for stored in range(0, JOBS, BATCH):
            fill(database, stored + BATCH)
            vary(database, stored)
        large = large_job(http)
        for _ in range(QUEUED):
            submit(http, device="cuda")
        paths = [
            ("the lab", "/"),
            ("jobs", "/jobs"),
            ("jobs, filtered", "/jobs?verdict=fail&repository=lab/repository1&card=h100"),
            ("jobs, two common values that never meet", "/jobs?op=rmsnorm&card=a100"),
            ("a job with 2 checks", f"/jobs/{small}"),
            (f"a job with {CHECKS:,} checks", f"/jobs/{large}"),
            ("the kernels", "/history"),
            ("a kernel's history", "/history/kernel?name=kernel1&repository=lab/repository1"),
            ("new job", "/new"),
        ]
        print_times(http, f"{JOBS:,} jobs, {QUEUED} queued", paths)


if __name__ == "__main__":
    main(*sys.argv[1:])
