"""Jobs go into a lab whose parts are killed and frozen at random, and whose disks fill up.

python -m tests.service.chaos [JOBS] [SEED]

The seed fixes the order of the faults, but not what each part is doing when one strikes.
"""

import os
import random
import secrets
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx
import psutil
import psycopg
import redis

from kvet_schemas import sharing
from tests.helpers import ROOT, written
from tests.processes import KVET, connected, free_port, wait_for
from tests.service.acting import SMALL
from tests.service.disks import NAMES, VARIABLE, filled, run_with_disks
from tests.service.postgres import postgres

# It fails its first case with a mark that it also prints, and that differs with each attempt.
MARKING = """
import os

print(MARK := os.urandom(8).hex())

def rms_norm(x, weight, eps):
    assert len(x) != 1, MARK
    return right(x, weight, eps)
"""
# It writes to its cache as a compiler would, or a full disk would go unnoticed.
SHARED = """
import os, tempfile

os.makedirs(cache := os.environ["TRITON_CACHE_DIR"], exist_ok=True)
with tempfile.TemporaryFile(dir=cache) as binary:
    binary.write(bytes(4096))

def inputs(draw):
    rows, width = draw.size("rows"), draw.size("width")
    x, weight = draw.tensor("x", (rows, width)), draw.tensor("weight", (width,))
    return {"x": x, "weight": weight, "eps": 1e-6}
"""
REQUESTS = [
    SMALL | {"op": op, "shapes": ["1x4", "2x4"], "candidate": candidate}
    for op in ("rmsnorm", {"inputs": "kernel.py:inputs", "reference": "kernel.py:right"})
    for candidate in (written(SHARED, "right"), written(SHARED + MARKING))
]
# One of a few hundred extensions, so that some are built, and some are found in the cache.
BUILDING = """
from torch.utils.cpp_extension import load_inline

source = f"int number = {os.urandom(1)[0]};"
load_inline("tiny", source, no_implicit_headers=True, is_python_module=False)
"""
REQUESTS += [
    SMALL | {"shapes": ["1x4", "2x4"], "candidate": candidate}
    for candidate in (written(SHARED + BUILDING, "right"), written(SHARED + BUILDING + MARKING))
]
# As contests too, which keep the op's own code in another file.
REQUESTS += [
    SMALL
    | {"op": op, "shapes": ["1x4", "2x4"], "contest": True, "allowed_ops": ["*"]}
    | {
        "candidate": own
        | {"files": own["files"] | {"op.py": written(SHARED)["files"]["kernel.py"]}}
    }
    for op in ("rmsnorm", {"inputs": "op.py:inputs", "reference": "op.py:right"})
    for own in (written(SHARED, "right"), written(SHARED + MARKING))
]
# Short, so that a freeze outlasts a lease. No job may be given up, however unlucky it is.
LEASE_S, ATTEMPTS = 1.5, 1000
SUBMIT_EVERY_S = 0.1
IN_A_ROW = 8  # jobs that are sent one by one, after which as many go as a batch
LAST_JOBS = 20  # that may run in peace


class Part:
    """A process that can be killed and started again, as the PostgreSQL server can."""

    def __init__(self, command, **env):
        self._command, self._env = list(map(str, command)), os.environ | env
        self.start()

    def start(self):
        self._process = subprocess.Popen(
            self._command, env=self._env, cwd=ROOT, stdout=subprocess.DEVNULL
        )
        self.pid = self._process.pid

    def stop(self):
        self._process.kill()
        self._process.wait()

    def revive(self):
        """As systemd would. A service does not start while its database is away."""
        if self._process.poll() is not None:
            self.start()


@contextmanager
def killed(part):
    part.stop()
    yield
    part.start()


@contextmanager
def frozen(part):
    first = psutil.Process(part.pid)
    first.suspend()
    with ExitStack() as thaw:
        thaw.callback(first.resume)
        for child in first.children():
            with suppress(psutil.NoSuchProcess):
                child.suspend()
                thaw.callback(_resume, child)
        yield


def _resume(process):
    with suppress(psutil.NoSuchProcess):
        process.resume()


@contextmanager
def flushed(broker_url):
    with redis.Redis.from_url(broker_url) as broker:
        broker.flushall()
    yield


class Lab:
    def __init__(self, stack, workers, disks):
        def part(command, **env):
            stack.callback((started := Part(command, **env)).stop)
            return started

        folder = stack.enter_context(tempfile.TemporaryDirectory())
        self.disks = {name: disks / name for name in NAMES} if disks else {}
        self.database = stack.enter_context(postgres(self.disks.get("database")))
        port, ports, token = free_port(), [free_port(), free_port()], secrets.token_hex()
        self.broker_url = f"redis://127.0.0.1:{port}/0"
        self.broker = part(
            ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", folder]
        )
        self.database_url = self.database.emptied()
        env = {"KVET_DATABASE_URL": self.database_url, "KVET_BROKER_URL": self.broker_url}
        env |= {"KVET_TOKEN": token, "KVET_LEASE_S": str(LEASE_S), "KVET_ATTEMPTS": str(ATTEMPTS)}
        self.services = [
            part([*KVET, "serve", "--port", p, "--data-dir", folder], **env) for p in ports
        ]
        env = {"KVET_TOKEN": token, "KVET_BROKER_URL": self.broker_url, "KVET_DEVICE": "cpu"}
        env |= {"KVET_SANDBOX": "preferred", "KVET_PROCESSES": "1", "KVET_SPARES": "1"}
        env |= {"KVET_CACHE_DIR": str(self.disks["cache"])} if disks else {}
        urls = [f"http://127.0.0.1:{ports[n % 2]}" for n in range(workers)]
        self.workers = [
            part([*KVET, "worker"], KVET_URL=url, KVET_WORKER_NAME=f"w{n}", **env)
            for n, url in enumerate(urls)
        ]
        self.clients = [stack.enter_context(connected(p, token)) for p in ports]
        self.batches = {}

    def faults(self, chance):
        """Every kind once, in a random order."""
        parts = {
            "worker": chance.choice(self.workers),
            "service": chance.choice(self.services),
            "Redis": self.broker,
            "PostgreSQL": self.database,
        }
        faults = [("Redis flushed", partial(flushed, self.broker_url))]
        faults += [(f"{name} disk full", partial(filled, at)) for name, at in self.disks.items()]
        for name, part in parts.items():
            faults += [(f"{name} {how.__name__}", partial(how, part)) for how in (killed, frozen)]
        return chance.sample(faults, len(faults))

    def revive(self):
        for part in [self.database, *self.services]:
            part.revive()

    def submit(self, numbers):
        """Gives the ids of these jobs. Several go as a batch."""
        requests = [REQUESTS[number % len(REQUESTS)] for number in numbers]
        if len(requests) == 1:
            return [self._post("/v1/jobs", requests[0], numbers[0])["id"]]
        jobs, shared = sharing.packed(requests)
        batch = self._post("/v1/batches", {"jobs": jobs, "shared": shared}, numbers[0])
        self.batches[batch["id"]] = ids = [job["id"] for job in batch["jobs"]]
        return ids

    def _post(self, path, body, number):
        """Tries the services in turn, with one key, until one acknowledges it."""
        key = {"Idempotency-Key": str(number)}
        for attempt in range(300):
            http = self.clients[(number // IN_A_ROW // 2 + number + attempt) % 2]
            with suppress(httpx.TransportError):
                answer = http.post(path, json=body, headers=key, timeout=1)
                if answer.status_code != 503:
                    return answer.raise_for_status().json()
            time.sleep(0.1)
        raise AssertionError("no service takes jobs")

    def note_endings(self, endings):
        """Adds how each job is seen to have ended. Returns the ids of all, or None in an outage."""
        ids, page = [], {"next": ""}
        with suppress(httpx.TransportError):
            while page["next"] is not None:
                query = {"limit": 500, "before": page["next"]}
                if (answer := self.clients[0].get("/v1/jobs", params=query)).status_code == 503:
                    return None
                page = answer.raise_for_status().json()
                for job in page["jobs"]:
                    ids.append(job["id"])
                    if job["finished_at"]:
                        endings.setdefault(job["id"], set()).add(
                            (job["worker"], job["finished_at"])
                        )
            return ids


def run(jobs, seed, workers=4, longest_fault_s=3.0, disks=None):
    """Faults go on while jobs run. Returns what happened, once every job is found whole."""
    chance, happened, endings = random.Random(seed), Counter(), {}
    with ExitStack() as stack:
        lab = Lab(stack, workers, disks)
        wait_for(lambda: len(lab.clients[0].get("/v1/workers").json()) == workers)

        def submit(numbers):
            time.sleep(SUBMIT_EVERY_S * len(numbers))
            return lab.submit(numbers)

        pool = ThreadPoolExecutor(1)
        stack.callback(pool.shutdown, cancel_futures=True)
        sent = [pool.submit(submit, numbers) for numbers in _submissions(jobs)]
        while not happened or not sent[-1].done() or jobs - len(endings) > LAST_JOBS:
            for name, fault in lab.faults(chance):
                wait_for(lambda: _listens(lab.broker_url))
                with fault():
                    time.sleep(chance.uniform(0, longest_fault_s))
                happened[name] += 1
                lab.revive()
                lab.note_endings(endings)
                time.sleep(chance.uniform(0, longest_fault_s))
        acknowledged = [job_id for future in sent for job_id in future.result()]

        def all_ended():
            time.sleep(0.3)
            lab.revive()
            ids = lab.note_endings(endings)
            return endings.keys() >= set(acknowledged) and ids

        assert sorted(wait_for(all_ended, 60 + jobs)) == sorted(acknowledged)
        for number, job_id in enumerate(acknowledged):
            job = lab.clients[0].get(f"/v1/jobs/{job_id}").json()
            assert len(endings[job_id]) == 1, job
            _require_whole(job, marking=number % 2)
        for batch_id, ids in lab.batches.items():
            _require_totals(lab.clients[1].get(f"/v1/batches/{batch_id}").json(), ids)
            happened["jobs in batches"] += len(ids)
        with psycopg.connect(lab.database_url) as connection:
            again = connection.execute("SELECT count(*) FROM jobs WHERE fence > 1")
            [happened["jobs that ran again"]] = again.fetchone()
    return happened


def _submissions(jobs):
    for start in range(0, jobs, IN_A_ROW):
        numbers = range(start, min(start + IN_A_ROW, jobs))
        yield from [numbers] if start // IN_A_ROW % 2 else ([number] for number in numbers)


def _require_totals(batch, ids):
    assert [job["id"] for job in batch["jobs"]] == ids, batch
    assert [bool(job["cause"]) for job in batch["jobs"]] == [n % 2 for n in range(len(ids))], batch
    assert batch["totals"]["correct"] == len(ids[::2]), batch


def _require_whole(job, marking):
    """It has all of its checks, and they are from the attempt that ended it."""
    found = [job["verdict"], *(check["outcome"] for check in job["checks"])]
    assert found == (["fail", "failed"] if marking else ["pass", "passed"]) + ["passed"], job
    assert not marking or job["log"].split()[0] in job["checks"][0]["findings"][0]["message"], job


def _listens(broker_url):
    with suppress(redis.ConnectionError), redis.Redis.from_url(broker_url) as broker:
        return broker.ping()


if __name__ == "__main__":
    if VARIABLE not in os.environ:
        sys.exit(run_with_disks([sys.executable, "-m", __spec__.name, *sys.argv[1:]]))
    count, seed = map(int, sys.argv[1:] + ["1000", "0"][len(sys.argv) - 1 :])
    start = time.monotonic()
    print(dict(run(count, seed, disks=Path(os.environ[VARIABLE]))))
    print(f"Each of {count} jobs ended once, and rightly, in {time.monotonic() - start:.0f} s.")
