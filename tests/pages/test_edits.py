import re
import time

import pytest

from kvet_schemas.requests import JobRequest
from kvet_service.store import recent
from kvet_service.store.pruning import prune
from tests.pages.visiting import (
    CANDIDATE,
    FINDING,
    SCORE,
    bench,
    failed,
    finished,
    on_both_databases,
    post,
    sign_in_as,
    timing,
    words,
)
from tests.service.acting import CASE, check, submit, token

MOVED = FINDING | {"location": {"file": "kernel.py", "line": 20, "source": "edited"}}
CRASH = FINDING | {"kind": "crash"}
UNLOADED = FINDING | {"kind": "bad_candidate", "mode": "load"}


def failing(*findings):
    return check("failed") | {"findings": findings}


def job_of(http, checks, **fields):
    return finished(http, checks, [f for c in checks for f in c.get("findings", [])], **fields)


def changes(admin, earlier, later):
    page = admin.get(f"/jobs/{later}?against={earlier}").text
    part = re.search(r'id="changes".*?</section>', page, re.S)[0]
    return re.findall(r'class="state \w+">(.*?)<', part)


@pytest.mark.parametrize(
    ("before", "now", "told"),
    [
        ([failing(FINDING)], [check()], ["fixed"]),
        ([failing(FINDING)], [failing(MOVED)], ["remaining"]),
        ([failing(FINDING, CRASH)], [failing(CRASH)], ["remaining", "fixed"]),
        ([failing(FINDING)], [failing(MOVED, FINDING)], ["new", "remaining"]),
        ([failing(FINDING)], [failing(CRASH)], ["new", "not proved"]),
        ([failing(FINDING)], [failing(UNLOADED)], ["new", "not proved"]),
        ([failing(FINDING)], [check("skipped")], ["not proved"]),
        ([failing(FINDING)], [check() | {"case": CASE | {"id": "other"}}], ["not proved"]),
        ([failing(UNLOADED)], [check() | {"mode": "bounds"}], ["fixed"]),
        ([bench(timing(50))], [bench(timing(60))], ["+20.0%"]),
        ([bench(timing(50))], [bench(timing(50.5))], ["same"]),
        ([bench(timing(50))], [bench(timing(9, clock="events"))], []),
        ([bench(timing(50, clock="interpreter"))], [bench(timing(9, clock="interpreter"))], []),
    ],
)
def test_a_change_is_only_claimed_where_both_jobs_show_it(http, admin, before, now, told):
    assert changes(admin, job_of(http, before), job_of(http, now)) == told


def test_times_on_two_cards_are_not_compared(http, admin):
    jobs = [job_of(http, [bench(timing(50))], card=card) for card in ("H100", "A100")]

    assert changes(admin, *jobs) == []


def test_two_solutions_are_compared_by_their_benchmark_s_clock(http, admin):
    old, new = (job_of(http, [check()], ending={"score": SCORE | {"time_us": us}}) for us in (9, 7))

    assert "9.0 µs → 7.0 µs" in words(admin.get(f"/jobs/{new}?against={old}"))


def test_an_edit_keeps_the_request_but_is_no_longer_its_commit(http, admin):
    origin = {"kernel": "norm", "repository": "a/b", "commit": "abcdef1", "pull_request": 1}
    earlier = submit(http, candidate=CANDIDATE, origin=origin, untrusted=True, baseline=CANDIDATE)
    http.post(f"/v1/jobs/{earlier}/cancel")

    page = post(admin, f"/jobs/{earlier}/edit", source="def rms_norm(x):\r\n    return x\r\n")

    old, new = (http.get(f"/v1{p}").json()["request"] for p in (f"/jobs/{earlier}", page.url.path))
    candidate = CANDIDATE | {"files": {"kernel.py": "def rms_norm(x):\n    return x\n"}}
    wanted = old | {"candidate": candidate, "origin": {"kernel": "norm"}}
    assert JobRequest(**new) == JobRequest(**wanted)
    assert "Changed: kernel.py" in words(page)


def test_an_edit_that_cannot_be_sent_says_why_and_keeps_its_text(http, admin, settings):
    path = f"/jobs/{failed(http)}/edit"
    settings.queued_per_user = 1

    assert post(admin, path, source="def f(:").status_code == 422
    assert sign_in_as(http, "reader", "viewer").get(path).status_code == 403
    assert admin.get(f"/jobs/{submit(http)}/edit").status_code == 409
    full = post(admin, path, source="kept = 1")
    assert (full.status_code, "kept = 1" in full.text) == (429, True)
    prune(http.app.state.lab.database, time.time() + 1)
    assert admin.get(path).status_code == 410


@on_both_databases
def test_a_job_offers_its_owner_s_job_before_it(http, admin):
    first, other = failed(http), failed(http, headers=token(http, "ci", "submitter"))

    assert f"?against={first}" in admin.get(f"/jobs/{failed(http)}").text
    assert "against=" not in admin.get(f"/jobs/{other}").text


@on_both_databases
def test_filters_suggest_only_the_names_of_the_latest_jobs(http, admin, monkeypatch):
    monkeypatch.setattr(recent, "JOBS", 2)
    for name in ("old", "newer", "newest"):
        submit(http, origin={"kernel": name})

    listed = re.search(r'id="kernel-choices">(.*?)</datalist>', admin.get("/jobs").text, re.S)[1]

    assert re.findall(r'value="(\w+)"', listed) == ["newest", "newer"]
