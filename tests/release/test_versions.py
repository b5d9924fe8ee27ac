"""A released client or worker with today's service."""

import json

from tests.release.openapi import read_as_released
from tests.release.stored import checks_of, frozen, job_where
from tests.service.acting import SMALL, only_on

WORKER = frozen("worker")


def test_a_released_worker_runs_a_job(http):
    then = job_where(id=WORKER["job_id"])
    http.post(f"/v1/jobs/{job_where(status='queued', pull_request=1)['id']}/cancel")
    job_id = http.post("/v1/jobs", json=json.loads(then["request"])).json()["id"]

    http.put("/v1/workers/old", json=WORKER["heartbeat"]).raise_for_status()
    lease = read_as_released(http, "POST", "/v1/workers/{name}/claim", WORKER["claim"], name="old")
    for report in WORKER["reports"]:
        http.post(f"/v1/workers/old/jobs/{lease['job_id']}", json=report).raise_for_status()

    job = read_as_released(http, "GET", "/v1/jobs/{job_id}", job_id=job_id)
    assert (job["verdict"], job["checks"]) == ("fail", checks_of(then))
    assert job["findings"] == json.loads(then["findings"])


@only_on("sqlite")
def test_a_released_client_reads_the_ops_and_a_new_job(http):
    ops = read_as_released(http, "GET", "/v1/ops")
    assert {"rmsnorm", "layernorm", "softmax", "swiglu"} <= {op["name"] for op in ops}

    job = read_as_released(http, "POST", "/v1/jobs", SMALL)
    job = read_as_released(http, "POST", "/v1/jobs/{job_id}/cancel", job_id=job["id"])
    assert job["status"] == "cancelled"
