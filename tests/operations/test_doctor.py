import json
import os
import re
import socket

import pytest

from kvet.doctor import connections, host, trial_job
from kvet.embedded import EmbeddedLab
from kvet_service.settings import ServiceSettings
from kvet_workers.isolation import sandbox
from kvet_workers.sanitizer import proof
from tests.processes import kvet


@pytest.fixture
def closed_port():
    """Bound, so that it is nobody else's, but not listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_it_finds_what_the_tests_themselves_run_on():
    found = [host.triton(), host.compiler("C compiler", "CC", "gcc", "c", vital=True)]

    assert [diagnosis.state for diagnosis in found] == ["ok", "ok"]
    assert (host.isolation().state == "ok") == (sandbox.why_unavailable() is None)


@pytest.mark.gpu
def test_it_finds_a_working_gpu_host_in_order(gpu_lab):
    done = kvet("doctor")

    assert done.returncode == 0, done.stdout + done.stderr
    in_order = set(re.findall(r"(?m)^ok +(\w+)", done.stdout))
    assert in_order >= {"driver", "torch", "Triton", "C"}, done.stdout
    offered = set(gpu_lab.workers()[0].slots[0].modes)
    assert ("sanitizer" in in_order) == (offered >= set(proof.TOOLS)), done.stdout
    assert "profiler" not in in_order or "profile" in offered, done.stdout


def test_on_a_broken_machine_each_problem_has_a_remedy_and_no_password(tmp_path, closed_port):
    for module in ("torch", "triton"):  # these would end the command too, if it imported them
        (tmp_path / f"{module}.py").write_text("import os; os._exit(9)")
    address = f"kvet:hunter2@127.0.0.1:{closed_port}"

    done = kvet(
        "doctor",
        PATH=str(tmp_path),
        PYTHONPATH=f"{tmp_path}:{os.getenv('PYTHONPATH', '')}",
        KVET_URL=f"http://127.0.0.1:{closed_port}",
        KVET_BROKER_URL=f"redis://{address}/0",
        KVET_DATABASE_URL=f"postgresql://{address}/kvet",
        KVET_SANDBOX="required",
        KVET_PYTHONS=f"gone={tmp_path}/gone",
    )

    assert done.returncode == 1, done.stderr
    mended = set(re.findall(r"(?m)^problem +(\w+).*\n +\S", done.stdout))
    assert mended >= {"torch", "Triton", "Python", "sandbox", "lab", "broker", "database"}, (
        done.stdout
    )
    assert "apt install bubblewrap" in done.stdout
    assert "hunter2" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("answer", "state", "words"),
    [
        (["2.13.0+cpu", None, 0], "problem", "CUDA build"),
        (["2.13.0", "13.0", 0], "problem", "CUDA 13.0 or later"),
        (["2.13.0", "13.0", 1], "ok", ""),
    ],
)
def test_torch_must_see_the_gpu_that_the_driver_has(monkeypatch, answer, state, words):
    monkeypatch.setattr(host, "_output", lambda *_: json.dumps(answer))

    found = host.torch(has_gpu=True)

    assert found.state == state
    assert words in found.remedy


def test_it_tells_a_wrong_token_from_a_lab_without_workers(tmp_path, monkeypatch):
    with EmbeddedLab(ServiceSettings(token="right", data_dir=tmp_path)) as lab:
        monkeypatch.setenv("KVET_URL", lab.serve()[0])
        monkeypatch.setenv("KVET_TOKEN", "wrong")
        wrong = connections.lab()
        monkeypatch.setenv("KVET_TOKEN", "right")
        right = connections.lab()

    assert (wrong.state, right.state) == ("problem", "limit")
    assert "kvet token create" in wrong.remedy
    assert "kvet worker" in right.remedy


@pytest.mark.parametrize(("version", "state"), [("3.7.1", "ok"), ("3.10.0+git1", "limit")])
def test_a_triton_newer_than_any_that_was_tested_is_a_limit(monkeypatch, version, state):
    monkeypatch.setattr(host, "_output", lambda *_: version)

    assert host.triton().state == state


MOVED = """
import os, sys
os.register_at_fork(after_in_child=lambda: vars(sys.modules[MODULE]).pop("_patch_attr", None))
MODULE = "triton.runtime.interpreter"
"""


@pytest.mark.parametrize(
    ("software", "state", "words"),
    [("", "ok", "a right kernel passes"), (MOVED, "problem", "_patch_attr")],
    ids=["fits", "moved"],
)
def test_only_a_triton_that_fits_passes_a_small_job(tmp_path, monkeypatch, software, state, words):
    (tmp_path / "sitecustomize.py").write_text(software)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    found = trial_job.small_job()

    assert (found.state, words in found.found) == (state, True), found.found
