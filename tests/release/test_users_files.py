"""A user's project, records and program, with today's command and worker."""

import hashlib
import json
import runpy
import shutil

import pytest

from kvet import Client
from tests.processes import kvet
from tests.release.openapi import require_released_form
from tests.release.stored import FROZEN, TOKENS, checks_of, copy_project, frozen, job_where


@pytest.fixture
def project(cpu_lab, tmp_path, monkeypatch):
    monkeypatch.setenv("KVET_URL", cpu_lab.url)
    monkeypatch.setenv("KVET_TOKEN", "test-token")
    monkeypatch.setenv("KVET_DATA_DIR", str(tmp_path))
    monkeypatch.chdir(folder := copy_project(tmp_path))
    return folder


def jobs_of(*args):
    done = kvet("check", "--json", *args)
    assert done.returncode == 1, done.stderr
    jobs = json.loads(done.stdout)
    for job in jobs:
        require_released_form(job, "Job")
    return {job["origin"]["kernel"]: job for job in jobs}


def by_case(checks):
    return {c["case"]["id"]: (c["mode"], c["case"], c["outcome"]) for c in checks}


def test_a_project_gives_the_same_requests_cases_and_verdicts(project):
    jobs = jobs_of()

    assert list(jobs) == ["lookup", "norm", "layer", "widest", "double"]
    for kernel, job in jobs.items():
        then = job_where(kernel=kernel, owner="ada", seed="0")
        assert job["request"] == json.loads(then["request"])
        assert by_case(job["checks"]) == by_case(checks_of(then))
        assert job["verdict"] == then["verdict"]
        assert [(f["kind"], f["location"]) for f in job["findings"]] == [
            (f["kind"], f["location"]) for f in json.loads(then["findings"])
        ]


def test_the_last_failures_run_again_with_their_flags(project, tmp_path):
    (tmp_path / "last-failed").mkdir()
    name = hashlib.sha256(bytes(project)).hexdigest()[:16]
    shutil.copy(FROZEN / "last-failed.json", tmp_path / "last-failed" / f"{name}.json")

    jobs = jobs_of("--lf")

    assert {kernel: [c["case"] for c in job["checks"]] for kernel, job in jobs.items()} == {
        kernel: failure["cases"] for kernel, failure in frozen("last-failed").items()
    }
    widest = jobs["widest"]
    assert (widest["seed"], widest["request"]["candidate"]["args"]) == (7, {"most": 2})


def test_a_program_still_works(project):
    assert runpy.run_path(str(FROZEN / "program.py"))["job"].verdict == "pass"


def test_a_login_is_remembered(tmp_path, monkeypatch):
    shutil.copy(FROZEN / "login.json", tmp_path)
    monkeypatch.setenv("KVET_DATA_DIR", str(tmp_path))

    with Client() as client:
        assert client.url == frozen("login")["url"]
        assert client._http.headers["Authorization"] == f"Bearer {TOKENS['ada']}"
