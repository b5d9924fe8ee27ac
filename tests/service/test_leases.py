import re
import time
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from kvet_schemas.broker import Broker
from kvet_service import scheduler
from kvet_service.store.jobs import find
from kvet_service.store.tables import Table
from tests.processes import wait_for
from tests.service.acting import check, claim, only_on, report, slot, submit, token


@pytest.fixture
def brief_leases(settings):
    settings.lease_s, settings.attempts = 0.3, 2


def test_the_migrations_make_the_tables_that_the_code_expects(http):
    with http.app.state.lab.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Table.metadata) == []


def test_a_job_is_claimed_once_and_a_repeated_report_is_stored_once(http):
    job_id, lease = submit(http), claim(http)

    assert claim(http, "other") is None
    assert report(http, lease, "other").status_code == 409
    for _ in range(2):
        assert report(http, lease, checks=[check()]).status_code == 204
    assert len(http.get(f"/v1/jobs/{job_id}").json()["checks"]) == 1


def test_a_lost_worker_s_job_runs_again_and_its_late_result_is_refused(brief_leases, http):
    job_id, lost = submit(http), claim(http)
    report(http, lost, checks=[check("failed")])

    again = wait_for(lambda: claim(http))

    assert report(http, lost, checks=[check("failed")], ending={}).status_code == 409
    assert report(http, again, checks=[check()], ending={}).status_code == 204
    assert http.get(f"/v1/jobs/{job_id}").json()["verdict"] == "pass"


def test_a_job_that_waits_again_says_why(brief_leases, http):
    url = f"/v1/jobs/{submit(http)}"
    claim(http)

    wait_for(lambda: http.get(url).json()["status"] == "queued", 10)

    assert re.search("it runs again, as its worker, .*, was lost$", http.get(url).json()["reason"])


def test_a_stopped_worker_s_job_does_not_wait_for_its_lease(http):
    job_id, _ = submit(http), claim(http)

    http.delete("/v1/workers/w")

    assert http.app.state.lab.leases.expire(time.time()) == [job_id]


def test_a_job_that_an_upgrade_made_invalid_holds_up_no_other(http):
    old = submit(http)
    with http.app.state.lab.database.writing() as session:
        find(session, old).request = '{"retired": true}'
    new = submit(http)

    assert (claim(http), claim(http)["job_id"]) == (None, new)
    [ended] = http.get("/v1/jobs?verdict=error").json()["jobs"]
    assert "unknown field 'retired'" in ended["reason"]


def test_a_job_that_keeps_losing_workers_ends_in_error(brief_leases, http):
    job_id = submit(http)
    for _ in range(2):
        wait_for(lambda: claim(http))

    job = http.get(f"/v1/jobs/{job_id}?wait=30").json()

    assert (job["verdict"], job["reason"]) == ("error", "its worker was lost 2 times")


def test_the_owner_with_the_fewest_running_jobs_goes_first(http):
    busy, patient = token(http, "busy", "submitter"), token(http, "patient", "submitter")
    for headers in (busy, busy, busy, patient):
        submit(http, headers)

    assert [claim(http)["owner"] for _ in range(3)] == ["busy", "patient", "busy"]


def test_a_job_without_a_device_waits_for_the_gpu_if_the_lab_has_one(http):
    http.put("/v1/workers/gpu", json={"slots": [slot("cuda")]})
    anywhere, on_cpu = submit(http), submit(http, device="cpu")

    assert claim(http)["job_id"] == on_cpu
    assert claim(http) is None
    assert claim(http, "gpu", "cuda")["job_id"] == anywhere


def test_a_job_on_a_faulty_card_loses_its_findings_and_runs_elsewhere(http):
    job_id, lease = submit(http), claim(http, "bad", "cuda")
    faulty = slot("cuda") | {"fault": "it is on fire"}
    report(http, lease, "bad", checks=[check("failed")])

    assert report(http, lease, "bad", fault="it is on fire").status_code == 204
    http.put("/v1/workers/bad", json={"slots": [faulty]})

    job = http.get(f"/v1/jobs/{job_id}").json()
    assert (job["status"], job["checks"]) == ("queued", [])
    assert job["reason"] == (
        "every slot that can run it is out of use; on bad, it is on fire; "
        "it runs again, as its slot on bad went out of use"
    )
    assert 'kvet_slots{card="card",state="faulty"} 1' in http.get("/metrics").text
    assert http.post("/v1/workers/bad/claim", json={"slot": faulty}).json() is None
    assert report(http, lease, "bad", checks=[check("failed")], ending={}).status_code == 409
    report(http, claim(http), checks=[check()], ending={})
    assert http.get(f"/v1/jobs/{job_id}").json()["verdict"] == "pass"


def test_a_job_that_breaks_every_card_ends_in_error(http, settings):
    job_id = submit(http)
    for _ in range(settings.attempts):
        lease = claim(http)
        report(http, lease, checks=[check("failed")])
        report(http, lease, fault="it is on fire")

    job = http.get(f"/v1/jobs/{job_id}").json()

    assert (job["verdict"], job["checks"]) == ("error", [])
    assert "it is on fire" in job["reason"]


def test_a_running_job_says_what_it_waits_for_as_long_as_it_does(http):
    job_id, lease = submit(http), claim(http)

    reasons = []
    for waits_for in ("compiling `kernel` with num_warps=4", None):
        report(http, lease, waits_for=waits_for)
        reasons.append(http.get(f"/v1/jobs/{job_id}").json()["reason"])

    assert reasons == ["compiling `kernel` with num_warps=4", None]


@only_on("sqlite")
def test_no_lease_runs_out_for_the_time_that_the_service_was_frozen(settings, monkeypatch):
    clock, expiries = [0.0], []
    ticks = iter([1, 2, 3, 4, 9, 10, 11, 12])  # the third is the first that may expire any

    def tick(_):
        clock[0] = next(ticks, None) or frozen._stopping.set()

    now = SimpleNamespace(time=lambda: clock[0], monotonic=lambda: clock[0])
    monkeypatch.setattr(scheduler, "time", now)
    monkeypatch.setattr(scheduler, "LEAST_PAUSE_S", 0)
    settings.lease_s, leases = 3, SimpleNamespace(expire=lambda at: expiries.append(at) or [])
    frozen = scheduler.Scheduler(settings, Mock(), Mock(wanted=list), leases, Mock(), Mock())
    frozen._nudged.wait = tick

    frozen._run()

    assert expiries == [3, 4, 12]


def test_celery_s_own_variables_do_not_choose_the_broker(monkeypatch):
    for name in ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND"):
        monkeypatch.setenv(f"CELERY_{name}", "unknown://nowhere")
    broker = Broker("memory://localhost")

    broker.send_task("call", queue="asked", retry=False)

    with broker.connection_for_read() as connection:
        assert connection.default_channel.basic_get("asked").headers["task"] == "call"
