from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient

from kvet_service.app import create_app
from kvet_service.placement import takers
from tests.service.acting import SMALL, beat, claim, report, slot, submit, token


def job(http, job_id):
    return http.get(f"/v1/jobs/{job_id}").json()


def run_on_one_slot(http):
    order = []
    while lease := claim(http):
        order.append(lease["job_id"])
        report(http, lease, ending={})
    return order


def test_a_job_waits_for_its_kind_of_card_and_holds_up_no_other(http):
    a100 = beat(http, "a", "cuda", card="NVIDIA A100-SXM4-80GB")
    picky, other = submit(http, card="a10"), submit(http, card="a100 80gb")

    assert job(http, picky)["reason"] == (
        "no worker with the card a10 is online; the lab has NVIDIA A100-SXM4-80GB"
    )
    assert claim(http, "a", **a100)["job_id"] == other
    assert claim(http, "a", **a100) is None
    assert claim(http, "b", "cuda", card="NVIDIA A10")["job_id"] == picky


def test_a_job_waits_for_the_worker_that_can_run_its_modes(http):
    bare, full = beat(http, "bare", "cuda"), beat(http, "full", "cuda", modes=["eager", "memcheck"])
    job_id = submit(http, modes=["eager", "memcheck"])

    assert claim(http, "bare", **bare) is None
    assert job(http, job_id)["reason"] == "waiting for a free slot that can run memcheck"
    assert claim(http, "full", **full)["job_id"] == job_id


def test_an_untrusted_job_waits_for_a_sandbox(http):
    bare, job_id = beat(http, "bare", "cuda"), submit(http, untrusted=True)

    assert claim(http, "bare", **bare) is None
    assert "a sandbox, which an untrusted job needs" in job(http, job_id)["reason"]
    assert claim(http, "safe", sandbox=True)["job_id"] == job_id


def test_a_job_waits_for_its_python_and_records_that_one_s_versions(http):
    other, job_id = beat(http, "other", pythons=["old"]), submit(http, python="new")

    assert claim(http, "other", **other) is None
    assert job(http, job_id)["reason"] == (
        "no worker with the Python new is online; the lab's named Pythons are: old"
    )
    assert claim(http, pythons=["old", "new"])["job_id"] == job_id
    assert job(http, job_id)["environment"]["torch"] == "new torch"


@pytest.mark.parametrize("mode", ["all", "memcheck"])
def test_a_job_runs_all_the_same_where_no_worker_can_run_a_mode(http, mode):
    beat(http, "w")
    job_id = submit(http, modes=[mode])

    assert claim(http)["job_id"] == job_id


def test_only_workers_that_would_get_a_job_are_called(http):
    for name, device in [("cpu", "cpu"), ("gpu", "cuda"), ("leaving", "cuda")]:
        beat(http, name, device)
    http.put("/v1/workers/leaving/drain")
    submit(http, card="none such")
    submit(http)
    lab = http.app.state.lab

    called = [takers(needs, lab.workers.online()) for needs in lab.queue.wanted()]

    assert sorted(called) == [[], ["gpu"]]


def test_no_job_waits_for_the_worker_of_another_command(http, settings):
    private = create_app(settings.model_copy(update={"only_worker": "local"}))
    with TestClient(private, headers=http.headers) as other:
        beat(other, "local", "cuda")
        job_id = submit(http)

        assert claim(http)["job_id"] == job_id
        assert [len(lab.get("/v1/workers").json()) for lab in (http, other)] == [0, 1]


def test_many_jobs_do_not_hold_up_another_s_one_on_a_single_slot(http):
    busy, patient = token(http, "busy", "submitter"), token(http, "patient", "submitter")
    many = [submit(http, busy, priority="high") for _ in range(5)]
    report(http, claim(http), ending={})
    one = submit(http, patient)

    assert job(http, one)["place"] == 1
    assert run_on_one_slot(http) == [one, *many[1:]]


def test_jobs_run_in_the_order_of_their_places(http):
    ann, bob = token(http, "ann", "submitter"), token(http, "bob", "submitter")
    sent = [(ann, "low"), (ann, "normal"), (ann, "normal"), (bob, "normal"), (ann, "high")]
    ids = [submit(http, owner, priority=priority) for owner, priority in sent]
    expected = [ids[index] for index in (4, 3, 1, 2, 0)]

    assert [job(http, job_id)["place"] for job_id in expected] == [1, 2, 3, 4, 5]
    assert run_on_one_slot(http) == expected
    assert job(http, ids[0])["place"] is None


def test_claims_at_the_same_time_get_different_jobs(http):
    ids = [submit(http) for _ in range(8)]

    with ThreadPoolExecutor(8) as pool:
        leases = list(pool.map(lambda n: claim(http, f"w{n}"), range(8)))

    assert sorted(lease["job_id"] for lease in leases) == sorted(ids)


def test_a_draining_worker_ends_its_job_and_takes_no_more(http):
    beat(http, "w")
    _, lease, waiting = submit(http), claim(http), submit(http)

    assert http.put("/v1/workers/w/drain", headers=token(http, "a", "submitter")).status_code == 403
    assert http.put("/v1/workers/nobody/drain").status_code == 404
    assert http.put("/v1/workers/w/drain").json()["draining"]
    beat(http, "w")
    assert report(http, lease, ending={}).status_code == 204
    assert claim(http) is None
    assert job(http, waiting)["reason"] == "every worker that can run it is draining"
    http.delete("/v1/workers/w/drain")
    assert claim(http)["job_id"] == waiting


def test_a_rerun_is_the_caller_s_new_job_with_the_same_request(http):
    first = job(http, submit(http, seed=7))

    again = http.post(f"/v1/jobs/{first['id']}/rerun", headers=token(http, "a", "submitter")).json()

    assert (again["request"], again["rerun_of"]) == (first["request"], first["id"])
    assert (again["owner"], again["status"]) == ("a", "queued")
    assert again["id"] != first["id"]


def test_one_key_makes_one_job_for_each_owner(http):
    key = {"Idempotency-Key": "k"}

    with ThreadPoolExecutor(6) as pool:
        ids = set(pool.map(lambda _: submit(http, key), range(6)))

    assert len(ids) == len(http.get("/v1/jobs").json()["jobs"]) == 1
    assert http.post("/v1/jobs", json=SMALL | {"seed": 1}, headers=key).status_code == 409
    assert submit(http, key | token(http, "other", "submitter")) not in ids


def test_past_the_limit_of_queued_jobs_comes_429(http, settings):
    settings.queued_per_user = 3
    first = submit(http, {"Idempotency-Key": "k"})

    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: http.post("/v1/jobs", json=SMALL), range(6)))

    assert sorted(answer.status_code for answer in answers) == [202] * 2 + [429] * 4
    assert "limit of 3 queued jobs" in http.post(f"/v1/jobs/{first}/rerun").json()["detail"]
    assert submit(http, {"Idempotency-Key": "k"}) == first
    assert http.post("/v1/jobs", headers=token(http, "other", "submitter")).status_code == 202
    claim(http)
    assert http.post("/v1/jobs").status_code == 202


def test_a_worker_s_token_reaches_only_its_own_job_and_name(http):
    own, other = token(http, "own", "worker"), token(http, "other", "worker")
    submit(http)
    http.headers.update(own)
    beat(http, "w")
    lease = claim(http)
    http.headers.update(other)

    assert report(http, lease, ending={}).status_code == 409
    assert http.get(f"/v1/jobs/{lease['job_id']}").status_code == 403
    assert http.put("/v1/workers/w", json={"slots": []}).status_code == 403
    assert http.post("/v1/workers/w/claim", json={"slot": slot()}).status_code == 403
    assert http.delete("/v1/workers/w").status_code == 403
    http.headers.update(own)
    assert report(http, lease, ending={}).status_code == 204
