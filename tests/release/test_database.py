"""A lab that the release left behind, under today's service."""

import itertools
import json
from html import escape

from fastapi.testclient import TestClient

from kvet_schemas.requests import JobRequest
from tests.github.scene import Scene
from tests.pages.visiting import sign_in, words
from tests.release.openapi import read_as_released, require_released_form
from tests.release.stored import JOBS, ROWS, TOKENS, as_far_as, checks_of, frozen, job_where
from tests.service import acting


def test_jobs_read_back_whole(http):
    listed = frozen("jobs")
    assert as_far_as(listed, read_as_released(http, "GET", "/v1/jobs")) == listed

    for job_id, row in JOBS.items():
        stored = {key: json.loads(row[key]) for key in ("findings", "coverage", "time_spent")}
        stored |= {"request": json.loads(row["request"]), "log": row["log"]}
        stored["checks"] = checks_of(row)
        job = read_as_released(http, "GET", "/v1/jobs/{job_id}", job_id=job_id)
        assert as_far_as(stored, job) == stored
        if row["repro"]:
            assert http.get(f"/v1/jobs/{job_id}/repro").text == row["repro"]


def test_events_replay_and_filters_find(http):
    row = job_where(kernel="lookup")
    lines = http.get(f"/v1/jobs/{row['id']}/events").text.splitlines()
    *checks, summary = [json.loads(line[5:]) for line in lines if line.startswith("data:")]

    assert as_far_as(checks_of(row), checks) == checks_of(row)
    require_released_form(summary, "JobSummary")
    found = http.get("/v1/jobs?repository=acme/ops&pull_request=1&verdict=fail").json()["jobs"]
    assert [job["id"] for job in found] == [job_where(pull_request=1, verdict="fail")["id"]]


def test_pages_show_the_jobs(http):
    browser = sign_in(http, "secret")

    def page(path):
        return browser.get(path).raise_for_status()

    assert all(job_id in page("/jobs").text for job_id in JOBS)
    for job_id, row in JOBS.items():
        shown = page(f"/jobs/{job_id}")
        assert all(escape(check["case"]["id"]) in shown.text for check in checks_of(row))
        for finding in json.loads(row["findings"]):
            assert finding["message"].replace("`", "") in words(shown).replace("`", "")
    numbered = {row["number"]: job_id for job_id, row in JOBS.items()}
    for check in {row["job_number"]: row for row in ROWS["checks"]}.values():
        shown = page(f"/jobs/{numbered[check['job_number']]}/checks/{check['number']}")
        assert check["case_id"] in words(shown)
    failed = job_where(kernel="double")["id"]
    assert "tl.load(X + places)" in words(page(f"/jobs/{failed}/source?file=ours.py"))
    assert job_where(kernel="timed")["id"] in page("/history/kernel?name=timed").text
    assert "released" in words(page("/"))


def test_tokens_and_a_browsers_session_sign_in(http):
    headers = {name: {"Authorization": f"Bearer {secret}"} for name, secret in TOKENS.items()}
    for name, role in [("ada", "submitter"), ("eve", "viewer"), ("root", "admin")]:
        holder = http.get("/v1/tokens/me", headers=headers[name]).json()
        assert holder == {"name": name, "role": role}
    http.put("/v1/workers/w", json={"slots": []}, headers=headers["rack"]).raise_for_status()
    assert [token["name"] for token in read_as_released(http, "GET", "/v1/tokens")] == [*TOKENS]

    browser = TestClient(http.app, cookies=frozen("secrets")["cookies"], follow_redirects=False)
    assert "eve" in words(browser.get("/jobs").raise_for_status())


def test_a_drained_worker_stays_drained(http):
    [worker] = read_as_released(http, "GET", "/v1/workers")

    assert (worker["name"], worker["draining"]) == ("released", True)
    assert (
        worker["slots"][0]["environment"]["card"] == job_where(kernel="norm", owner="ada")["card"]
    )


def test_every_job_can_run_again(http):
    for job_id, row in JOBS.items():
        if row["pruned"]:
            assert http.post(f"/v1/jobs/{job_id}/rerun").status_code == 410
        else:
            job = read_as_released(http, "POST", "/v1/jobs/{job_id}/rerun", job_id=job_id)
            assert (job["rerun_of"], job["request"]) == (job_id, json.loads(row["request"]))


def test_a_rerun_keeps_its_capture(http):
    http.post(f"/v1/jobs/{job_where(status='queued', pull_request=1)['id']}/cancel")
    http.post(f"/v1/jobs/{job_where(kernel='norm', owner='ada')['id']}/rerun")

    [stored] = ROWS["captures"]
    assert acting.claim(http)["request"]["captures"] == json.loads(stored["files"])


def test_a_queued_job_keeps_its_key_and_runs(http):
    row = job_where(idempotency_key="nightly")
    assert acting.submit(http, {"Idempotency-Key": "nightly"}, card="H100") == row["id"]

    lease = acting.claim(http, device="cuda", card="NVIDIA H100")
    acting.report(http, lease, checks=[acting.check()], ending={}).raise_for_status()
    assert http.get(f"/v1/jobs/{row['id']}").json()["verdict"] == "pass"


def test_the_bot_goes_on_where_it_was(github, settings, clock):
    was = frozen("github")
    github.git.git("fast-import", "--quiet", data=was["git"].encode())
    github.pulls, github.checks, github.comments = {1: was["pull"]}, was["checks"], was["comments"]
    github._ids = itertools.count(was["comments"][-1]["id"] + 1)
    clock.now = max(row["until"] for row in ROWS["github_holds"]) + 3600
    scene = Scene(github, settings, clock)

    requests = scene.work()
    scene.labs[0].database.engine.dispose()

    assert [shape for request in requests for shape in request["shapes"]] == [[2, 4], [3, 4]]
    assert (scene.conclusions[0], scene.conclusions[-1]) == ("failure", "success")
    assert None not in scene.conclusions
    report, reply = scene.said
    assert "passed" in report and "unknown command 'walk'" in reply


def test_stored_cases_are_completed_and_named_as_they_were():
    for row in JOBS.values():
        stored, cases = json.loads(row["request"]), [check["case"] for check in checks_of(row)]
        for case in cases:
            # A name of the user's own cannot be made again.
            given = case if case["id"] == "from the bug report" else case | {"id": ""}
            alone = {"shapes": [], "pinned": [], "cases": [given]}
            [again] = JobRequest.model_validate(stored | alone).named_cases()
            assert again.model_dump(mode="json") == case
        if row["owner"] == "ada":  # whose jobs have only named cases
            named = JobRequest.model_validate(stored).named_cases()
            assert {case.id for case in named} == {case["id"] for case in cases}
