"""How one process of the service answers as jobs pile up: service_load.py [DATABASE_URL]

The database must be empty; by default it is SQLite in a temporary folder. No kernel runs: this
script plays the workers. It takes about four minutes.
"""

import os
import secrets
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import httpx
import psutil
from sqlalchemy import insert, select, text, true

from kvet_schemas.requests import JobRequest
from kvet_service.changes import LOOK_AGAIN_S
from kvet_service.scheduler import TICK_S
from kvet_service.store.database import Database
from kvet_service.store.tables import CheckRow, JobRow

SIZES, WAITING = (10_000, 100_000), 200
# In this order, so that a machine that grows busier or calmer favours neither.
TURNS = (0, WAITING, WAITING, 0)
REQUEST = {"shapes": ["2x4"], "dtypes": ["fp32"], "modes": ["eager"]}
CASE = JobRequest(**REQUEST).named_cases()[0].model_dump(mode="json")
ENVIRONMENT = {"device": "cpu", "card": "none", "memory_bytes": 1, "multiprocessors": 1}
ENVIRONMENT |= {"interpreter": True} | dict.fromkeys(["torch", "triton", "python", "kernelvet"], "")
SLOT = {"index": 0, "environment": ENVIRONMENT, "modes": ["eager"]}


@contextmanager
def service(url: str, folder: str) -> Iterator[tuple[httpx.Client, psutil.Process]]:
    env = {"KVET_DATABASE_URL": url, "KVET_BROKER_URL": "memory://localhost"}
    env["KVET_TOKEN"] = secrets.token_hex()
    command = [sys.executable, "-m", "kvet", "serve", "--port", "0", "--data-dir", folder]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | env, text=True, **streams) as run:
        try:
            with httpx.Client(
                base_url=run.stdout.readline().split()[-1],
                headers={"Authorization": f"Bearer {env['KVET_TOKEN']}"},
                event_hooks={"response": [httpx.Response.raise_for_status]},
                timeout=60,
                trust_env=False,
            ) as http:
                yield http, psutil.Process(run.pid)
        finally:
            run.terminate()


def submit(http: httpx.Client, **fields: str) -> str:
    headers = {"Idempotency-Key": secrets.token_hex()}
    return http.post("/v1/jobs", json=REQUEST | fields, headers=headers).json()["id"]


def whole_job(http: httpx.Client, reports: int = 1, checks_in_each: int = 2) -> str:
    job_id = submit(http)
    fence = http.post("/v1/workers/w/claim", json={"slot": SLOT}).json()["fence"]
    for report in range(reports):
        cases = [CASE | {"id": f"{report}.{n}"} for n in range(checks_in_each)]
        checks = [{"mode": "eager", "case": case, "outcome": "passed"} for case in cases]
        body = {"fence": fence, "checks": checks, "ending": {} if report == reports - 1 else None}
        http.post(f"/v1/workers/w/jobs/{job_id}", json=body)
    http.get(f"/v1/jobs/{job_id}")
    return job_id


def fill(database: Database, count: int) -> None:
    """Copies the first job and its checks, as the work of 20 owners, until there are `count`."""
    jobs, checks = JobRow.__table__, CheckRow.__table__
    with database.writing() as session:
        model = dict(session.execute(select(jobs).where(jobs.c.number == 1)).mappings().one())
        del model["number"], model["idempotency_key"]
        stored, last = session.execute(text("SELECT count(*), max(number) FROM jobs")).one()
        owners = ["admin", *(f"user{n}" for n in range(19))]
        copies = [
            {"id": secrets.token_hex(6), "owner": owners[n % 20]} for n in range(stored, count)
        ]
        session.execute(insert(jobs), [model | copy for copy in copies])
        same = ["mode", "case_id", "outcome", "body"]
        pairs = select(jobs.c.number, *(checks.c[name] for name in same)).join(checks, true())
        pairs = pairs.where(jobs.c.number > last, checks.c.job_number == 1)
        session.execute(insert(checks).from_select(["job_number", *same], pairs))
        if database.engine.name == "postgresql":
            session.execute(text("ANALYZE"))  # as autovacuum would have, over so many jobs


@contextmanager
def waiting_clients(http: httpx.Client, count: int) -> Iterator[None]:
    """Each waits on a queued job of its own: half with `wait`, half on its events."""
    ids = [submit(http, device="cuda") for _ in range(WAITING)]
    headers = f"Host: lab\r\nAuthorization: {http.headers['Authorization']}\r\n\r\n"
    with ExitStack() as stack:
        for n, job_id in enumerate(ids[:count]):
            client = socket.create_connection((http.base_url.host, http.base_url.port))
            path = f"/v1/jobs/{job_id}{'/events' if n % 2 else '?wait=600'}"
            stack.enter_context(client).sendall(f"GET {path} HTTP/1.1\r\n{headers}".encode())
            if n % 2:  # its first event: clients that arrive are not yet clients that wait
                client.recv(1)
            time.sleep(0.02)
        time.sleep(2 * TICK_S)  # the scheduler wakes each new one once
        yield
    for job_id in ids:
        http.post(f"/v1/jobs/{job_id}/cancel")


def latencies(http: httpx.Client, process: psutil.Process, job_id: str) -> str:
    """Over as long as it takes every waiting client to look at its job again."""
    sent: list[str] = []
    calls: dict[str, Callable[[], object]] = {
        "list": lambda: http.get("/v1/jobs"),
        "list by verdict": lambda: http.get("/v1/jobs?verdict=fail"),
        "fetch": lambda: http.get(f"/v1/jobs/{job_id}"),
        "submit": lambda: sent.append(submit(http, device="cuda")),
    }
    times: dict[str, list[float]] = {name: [] for name in calls}
    end, cpu = time.monotonic() + LOOK_AGAIN_S, cpu_s(process)
    while time.monotonic() < end:
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            times[name].append(1000 * (time.perf_counter() - start))
        http.post(f"/v1/jobs/{sent.pop()}/cancel")
    cpu_ms = 1000 * (cpu_s(process) - cpu) / len(times["list"])
    medians = ", ".join(
        f"{name} {statistics.median(ms):.1f} ({statistics.quantiles(ms, n=20)[-1]:.0f})"
        for name, ms in times.items()
    )
    return f"{medians}; CPU for all four and a cancel {cpu_ms:.1f}"


def cpu_s(process: psutil.Process) -> float:
    """Other work on the machine moves this less than it moves the clock."""
    return sum(process.cpu_times()[:2])


def rate(http: httpx.Client, process: psutil.Process, reports: int, checks_in_each: int) -> str:
    jobs, start, cpu = 0, time.perf_counter(), cpu_s(process)
    while (took := time.perf_counter() - start) < 5:
        whole_job(http, reports, checks_in_each)
        jobs += 1
    cpu_ms = 1000 * (cpu_s(process) - cpu) / jobs
    return f"{jobs / took:.1f} jobs/s, {cpu_ms:.0f} ms of the service's CPU for each"


def main(url: str | None = None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        url = url or f"sqlite:///{folder}/kvet.db"
        with service(url, folder) as (http, process):
            if http.get("/v1/jobs").json()["jobs"]:
                sys.exit("the database must be empty")
            job_id = whole_job(http)
            print(f"Median (95th percentile) in ms, with {WAITING} jobs queued")
            for size, turns in zip(SIZES, [(0,), TURNS], strict=True):
                fill(Database(url, patience_s=600), size)
                for waiting in turns:
                    with waiting_clients(http, waiting):
                        found = latencies(http, process, job_id)
                    print(f"{size:,} jobs, {waiting} waiting: {found}", flush=True)
            with waiting_clients(http, WAITING):
                share = process.cpu_percent(LOOK_AGAIN_S)
            print(f"{WAITING} waiting clients alone: {share:.1f}% of a core")
            print(f"2 checks in 1 report: {rate(http, process, 1, 2)}")
            print(f"200 checks in 40 reports: {rate(http, process, 40, 5)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
