"""The client and the command, against a service whose worker the test plays."""

import json
import os
import signal
import subprocess
import sys
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from packaging.requirements import Requirement
from typer.testing import CliRunner

from kvet import Client, LabError, login
from kvet.cli.main import app
from kvet.embedded import EmbeddedLab, WorkerFailed
from kvet_schemas.modes import MODES
from kvet_service.settings import ServiceSettings
from tests.helpers import ROOT
from tests.processes import TOKEN, connected, free_port, wait_for
from tests.service.acting import SMALL, beat, check, claim, report, submit


@pytest.fixture
def http(tmp_path, monkeypatch):
    monkeypatch.setenv("KVET_DATA_DIR", str(tmp_path / "client"))
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # commands run in pytest's process
    with EmbeddedLab(ServiceSettings(data_dir=tmp_path, token=TOKEN)) as lab:
        url, _ = lab.serve()
        with connected(httpx.URL(url).port) as http:
            yield http


def kvet(*args, typed=None):
    return CliRunner().invoke(app, list(map(str, args)), input=typed)


def passing(http, *args):
    """Runs a command that makes a job, and passes that job."""
    with ThreadPoolExecutor() as pool:
        pool.submit(
            lambda: report(http, wait_for(lambda: claim(http), 10), checks=[check()], ending={})
        )
        done = kvet(*args, "--json")
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def test_login_remembers_a_lab_and_keeps_its_token_for_it(http):
    job_id = submit(http)

    assert kvet("login", http.base_url, typed="wrong").exit_code == 2
    assert not login.file().exists()
    assert "as admin" in kvet("login", http.base_url, typed=TOKEN).stderr
    assert login.file().stat().st_mode & 0o777 == 0o600
    assert "place 1 in the queue" in kvet("show", job_id).stdout
    assert login.resolve("http://127.0.0.1:1", "").token == ""
    kvet("logout")
    assert Client().url is None


def test_the_commands_that_schedule(http):
    kvet("login", http.base_url, typed=TOKEN)
    beat(http, "w")
    command = ["check", "--shape", "2x4", "--dtype", "fp32", "--mode", "eager"]
    command += ["--card", "card", "--priority", "HIGH", "--idempotency-key", "k"]

    job = passing(http, *command)

    assert (job["priority"], job["request"]["card"]) == ("high", "card")
    assert json.loads(kvet(*command, "--json").stdout) == job
    assert passing(http, "rerun", job["id"])["rerun_of"] == job["id"]
    assert "no new jobs" in kvet("drain", "w").stdout
    assert "draining" in kvet("workers").stdout
    assert "takes jobs" in kvet("drain", "w", "--resume").stdout


def test_a_submit_whose_answer_is_lost_is_tried_again_and_makes_one_job(http):
    answers = []

    def lose_the_first(response):
        answers.append(response.status_code)
        if len(answers) == 1:
            raise httpx.ReadError("lost")

    with Client(str(http.base_url), TOKEN) as client:
        client._http.event_hooks["response"].append(lose_the_first)
        job = client.submit(SMALL)

    assert answers == [202, 202]
    assert [found["id"] for found in http.get("/v1/jobs").json()["jobs"]] == [job.id]


def test_a_service_without_its_database_says_so():
    settings = ServiceSettings(database_url=f"postgresql://127.0.0.1:{free_port()}/none")

    with EmbeddedLab(settings) as lab, pytest.raises(LabError, match="database does not answer"):
        lab.serve()


def test_a_client_stops_waiting_when_its_embedded_worker_dies(monkeypatch):
    dying = threading.Event()

    def run(worker):
        dying.wait(30)
        worker._close()
        raise OSError("the disk is full")

    monkeypatch.setattr("kvet_workers.daemon.worker.Worker.run", run)
    monkeypatch.setattr("kvet_service.routes.jobs.KEEP_ALIVE_S", 0.05)

    with Client() as client, pytest.raises(WorkerFailed, match="the disk is full"):
        for _ in client.follow(client.submit(SMALL).id):
            dying.set()


def test_the_embedded_lab_does_not_wait_for_a_card_that_cannot_come():
    with Client() as client, pytest.raises(LabError, match="among a lab's workers"):
        client.submit(card="H100")


def test_ctrl_c_while_a_job_is_sent_leaves_none_queued(http, monkeypatch):
    send, sent = Client.submit, []

    def interrupted(*args, **options):
        sent.append(send(*args, **options))
        if len(sent) == 1:
            raise KeyboardInterrupt
        return sent[-1]

    monkeypatch.setattr(Client, "submit", interrupted)
    monkeypatch.setenv("KVET_URL", str(http.base_url))
    monkeypatch.setenv("KVET_TOKEN", TOKEN)

    kvet("check", "--shape", "2x4")

    assert [job["status"] for job in http.get("/v1/jobs").json()["jobs"]] == ["cancelled"]


AS_ON_A_LAPTOP = """
import asyncio, sys, zoneinfo
import filelock, httpx, psutil, rich.console, typer  # which adapt to the real system
from kvet.cli.main import app
sys.platform = "darwin"
sys.modules |= dict.fromkeys(["fcntl", "resource", "pwd", "grp", "torch", "triton"])
app()
"""


def test_the_client_works_without_linux_torch_or_triton(http, tmp_path):
    def command(*args, **env):
        words = [sys.executable, "-c", AS_ON_A_LAPTOP, *args]
        return subprocess.run(
            words, env=os.environ | env, cwd=tmp_path, capture_output=True, text=True, timeout=60
        )

    (tmp_path / "k.py").write_text("import triton\ndef softmax(x): return x.softmax(-1)")
    lab = {"KVET_URL": str(http.base_url), "KVET_TOKEN": TOKEN}
    with ThreadPoolExecutor() as pool:
        running = pool.submit(command, "check", "k.py:softmax", "--shape=2x4", **lab)
        lease = wait_for(lambda: running.done() or claim(http, modes=list(MODES)), 30)
        assert not running.done(), running.result().stderr
        report(http, lease, checks=[check()], ending={})

    assert lease["job_id"] in running.result().stdout, running.result().stderr
    assert command("doctor", **lab).returncode == 0
    assert "kernels run on Linux" in command("check", "k.py:softmax").stderr


def test_only_linux_is_asked_for_torch_and_triton():
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]

    heavy = [Requirement(text).marker for text in wanted if text.startswith(("torch", "triton"))]

    for system in ("linux", "darwin", "win32"):
        assert [m.evaluate({"sys_platform": system}) for m in heavy] == [system == "linux"] * 2
