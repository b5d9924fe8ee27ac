"""What a browser would send, and results to show it."""

import html
import re

import pytest
from fastapi.testclient import TestClient

from tests.service.acting import CASE, SMALL, check, claim, report, submit, token

on_both_databases = pytest.mark.parametrize("database", ["sqlite", "postgres"])

SOURCE = "".join(f"line_{n} = {n}\n" for n in range(1, 31)) + "def rms_norm(x, weight): ...\n"
CANDIDATE = {"files": {"kernel.py": SOURCE}, "entry": "kernel.py:rms_norm"}
MISMATCH = {"tensor": "the output", "wrong": 2, "total": 8, "allowances": 99, "rows": 2}
MISMATCH |= {"where": "only the last column", "columns": 4, "map": [[0, 0, 0, 1], [0, 0, 0, 1]]}
FINDING = {"kind": "wrong_output", "mode": "eager", "message": "`y` is wrong", "case": CASE}
FINDING |= {"location": {"file": "kernel.py", "line": 12, "source": "line_12 = 12"}}
FINDING |= {"mismatch": MISMATCH, "cases": [CASE["id"]]}

PROJECT = {
    "k.py": "from helpers import twice\ndef double(x): return twice(x)\n",
    "helpers.py": "def twice(x): return x + x\n",
    "ops.py": "def inputs(draw): ...\ndef reference(x): return 2 * x\n",
    "kvet.toml": '[ops.doubling]\ninputs = "ops.py:inputs"\nreference = "ops.py:reference"\n'
    '[kernels.doubling]\nentry = "k.py:double"\nbackward = false\n',
}
SOLVED = {"1_relu.py": "class Model: ...\n", "solution.py": "class ModelNew: ...\n"}
_TIMES = {"calls": 100, "mean_us": 100, "deviation_us": 1, "least_us": 99, "most_us": 101}
_SCORED = {"status": "passed", "absolute_error": 1e-6, "relative_error": 1e-5}
_SCORED |= {"times": _TIMES | {"mean_us": 50}, "reference_times": _TIMES}
SCORE = {"format": "kernelbench", "passed": True, "cases": [_SCORED]}
SCORE |= {"time_us": 50, "reference_us": 100, "speedup": 2}


def sign_in(http, secret):
    browser = TestClient(http.app, headers={"Accept": "text/html"})
    browser.get("/login", params={"token": secret}).raise_for_status()
    return browser


def sign_in_as(http, name, role):
    return sign_in(http, token(http, name, role)["Authorization"].split()[1])


def post(browser, path, **fields):
    key = re.search(r'name="form_key" value="(\w+)"', browser.get("/").text)[1]
    return browser.post(path, data={"form_key": key, **fields})


def words(response):
    """The page as it reads."""
    spaced = re.sub(r"</?(td|th|dt|dd|p|b|pre)\b[^>]*>", " ", response.text)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", spaced)).split())


LAUNCH = {"name": "kernel", "share": 0.9, "programs": 4096, "multiprocessors": 132}
LAUNCH |= {"registers": 255, "spills": 40, "shared_bytes": 1536, "occupancy": 0.25}

HOT_LINE = {"location": FINDING["location"], "share": 0.62, "stall": "long_scoreboard"}
PROFILE = {"phase": "backward", "name": "kernel", "duration_us": 91.25, "memory": 0.88}
PROFILE |= {"compute": 0.21, "l2_hit_rate": 0.5, "occupancy": 0.43, "uncoalesced": 0}
PROFILE |= {"stalls": {"long_scoreboard": 0.7, "membar": 0.1}, "lines": [HOT_LINE]}


def timing(us, subject="candidate", clock="graph", **more):
    times = {"median_us": us, "low_us": us * 0.99, "high_us": us * 1.01, "samples": 15}
    return {"subject": subject, "phase": "forward", "clock": clock, **times, **more}


def bench(*timings, case=CASE, regression=False):
    slower = {"kind": "regression", "severity": "warning", "mode": "bench", "message": "slower"}
    findings = [slower | {"argument": "forward"}] if regression else []
    return check() | {"mode": "bench", "case": case, "timings": timings, "findings": findings}


def finished(http, checks, findings=(), card="H100", ending=None, headers=None, **fields):
    job_id = submit(http, headers, **{"candidate": CANDIDATE} | fields)
    lease = claim(http, device="cuda", card=card)
    report(http, lease, checks=checks, findings=findings, ending=ending or {}).raise_for_status()
    return job_id


def failed(http, finding=FINDING, **fields):
    checks = [check("failed") | {"findings": [finding], "artifacts": {"report": "Invalid read"}}]
    ending = {"repro": "print('repro')", "log": "what it printed"}
    return finished(http, checks, [finding], ending=ending, **fields)


def batch_of(http, names):
    jobs = [SMALL | {"candidate": CANDIDATE, "origin": {"kernel": name}} for name in names]
    return http.post("/v1/batches", json={"jobs": jobs}).json()["id"]


def timed(http, us):
    """Ends the next job, with a reference that takes 100 us."""
    checks = [check(), bench(timing(us), timing(100, "reference"))]
    report(http, claim(http, device="cuda", card="H100"), checks=checks, ending={})
