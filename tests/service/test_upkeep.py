import base64
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families
from safetensors.numpy import save

from kvet_service.app import create_app
from kvet_service.changes import LOOK_AGAIN_S
from kvet_service.store.database import Database
from kvet_service.store.pruning import prune
from kvet_service.store.tables import CapturesRow
from tests.processes import wait_for
from tests.service import chaos
from tests.service.acting import beat, check, claim, only_on, report, submit, token

CANDIDATE = {"files": {"a.py": "the source"}, "entry": "a.py:f"}
TIMING = {"subject": "candidate", "phase": "forward", "clock": "cpu", "samples": 9}
TIMING |= {"median_us": 2, "low_us": 1, "high_us": 3}


def test_an_old_job_loses_its_bulk_and_keeps_its_results(http, settings):
    old = submit(http, candidate=CANDIDATE, baseline=CANDIDATE)
    bulky = check() | {"timings": [TIMING], "artifacts": {"graph": "the graph"}}
    report(http, claim(http), checks=[bulky], ending={"log": "the log", "repro": "the script"})
    waiting = submit(http, candidate=CANDIDATE)
    assert prune(http.app.state.lab.database, time.time() - 60) == 0

    with TestClient(create_app(settings.model_copy(update={"keep_days": 1e-9}))):
        wait_for(lambda: http.get(f"/v1/jobs/{old}").json()["pruned"], 10)

    job = http.get(f"/v1/jobs/{old}")
    assert not any(f"the {part}" in job.text for part in ("source", "graph", "log"))
    assert job.json()["verdict"] == "pass"
    assert job.json()["checks"][0]["timings"][0]["median_us"] == 2
    assert http.get(f"/v1/jobs/{old}/repro").status_code == 410
    assert http.post(f"/v1/jobs/{old}/rerun").status_code == 410
    assert "the source" in http.get(f"/v1/jobs/{waiting}").text


def test_captures_go_only_to_the_worker_and_are_pruned(http):
    def request(value):
        file = base64.b64encode(save({"x": np.full((2, 4), value, np.float32)})).decode()
        return {"cases": [{"capture": "a"}], "captures": {"a": file}}

    def post(value):
        return http.post("/v1/jobs", json=request(value), headers={"Idempotency-Key": "k"})

    job = post(1).json()
    assert (post(1).json()["id"], post(2).status_code) == (job["id"], 409)
    assert (job["request"]["captures"], job["request"]["cases"][0]["dims"]["N"]) == ({}, 4)
    lease = claim(http)
    assert lease["request"]["captures"] == request(1)["captures"]

    report(http, lease, ending={})
    assert prune(http.app.state.lab.database, time.time() + 1) == 1

    assert http.post(f"/v1/jobs/{job['id']}/rerun").status_code == 410
    with http.app.state.lab.database.reading() as session:
        assert session.query(CapturesRow).count() == 0


def test_metrics_count_jobs_slots_and_requests(http):
    beat(http, "w")
    for _ in range(3):
        submit(http)
    report(http, claim(http), checks=[check()], ending={})

    families = text_string_to_metric_families(http.get("/metrics").text)

    found = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert found["kvet_jobs", "queued"] == 2
    assert found["kvet_verdicts_total", "pass"] == 1
    assert found["kvet_slots", "card", "idle"] == 1
    assert found["kvet_http_request_seconds_count", "submit", "202"] == 3
    assert 0 < found["kvet_oldest_queued_seconds",] < 60


def test_a_waiting_client_hears_what_another_process_stored(http, settings):
    job_id = submit(http)
    with (
        TestClient(create_app(settings), headers=http.headers) as other,
        ThreadPoolExecutor() as pool,
    ):
        waiting = pool.submit(http.get, f"/v1/jobs/{job_id}?wait=30")
        time.sleep(0.2)
        other.post(f"/v1/jobs/{job_id}/cancel")

        assert waiting.result(LOOK_AGAIN_S / 2).json()["status"] == "cancelled"


@only_on("postgres")
def test_a_database_outage_answers_503_and_then_passes(http, postgres_server):
    viewer, job_id = token(http, "viewer", "viewer"), submit(http)
    postgres_server.stop()
    try:
        answers = [
            http.post("/v1/jobs"),
            http.get("/v1/jobs", headers=viewer),
            http.get("/healthz"),
        ]
    finally:
        postgres_server.start()

    assert [answer.status_code for answer in answers] == [503] * 3
    assert answers[2].json() == {"database": False, "broker": True}
    assert http.get(f"/v1/jobs/{job_id}", headers=viewer).json()["status"] == "queued"


@pytest.fixture
def short_patience(monkeypatch):
    monkeypatch.setattr("kvet_service.lab.Database", partial(Database, patience_s=1))


@only_on("postgres")
def test_a_frozen_database_answers_503_to_a_crowd_and_then_passes(
    short_patience, http, postgres_server
):
    job_id = submit(http)
    with ThreadPoolExecutor(200) as pool, chaos.frozen(postgres_server):
        asked = [pool.submit(http.get, f"/v1/jobs/{job_id}") for _ in range(200)]
        answers = {future.result(30).status_code for future in asked}

    assert answers == {503}
    wait_for(lambda: http.get(f"/v1/jobs/{job_id}").is_success, 10)
