import json
import subprocess
import sys
from pathlib import Path

import pytest

from kvet.project import CheckOptions, request_for, select
from kvet_schemas.trees import SourceError
from tests.helpers import ROOT, told
from tests.processes import TOKEN, free_port, kvet, up

SMALL = ["--shape", "2x3x257", "--dtype", "bf16", "--mode", "eager"]


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "kvet", "--help"]

    done = subprocess.run(command, capture_output=True, text=True, check=True)

    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "check" in done.stdout
    assert not imported & {"torch", "pydantic", "httpx", "fastapi", "celery", "mcp"}


def test_check_runs_the_embedded_lab_and_keeps_the_job(tmp_path):
    data = {"KVET_DATA_DIR": str(tmp_path), "KVET_SANDBOX": "off"}

    done = kvet(
        "check", "norms.py:rms_norm", *SMALL[:4], "--mode", "bounds", cwd=ROOT / "examples", **data
    )

    assert done.returncode == 1, done.stderr
    assert "Sending norms.py" in done.stderr
    assert (
        done.stdout.index("out_of_bounds") < done.stdout.index("passed") < done.stdout.index("FAIL")
    )
    assert "norms.py:rms_norm: The op was guessed to be rmsnorm" in done.stdout
    assert "FAILURES = " in kvet("repro", **data).stdout


def test_the_commands_against_a_lab(tmp_path):
    with up(tmp_path) as http:
        lab = {"KVET_URL": str(http.base_url), "KVET_TOKEN": TOKEN}
        done = kvet("check", *SMALL, "--json", **lab)
        job = json.loads(done.stdout)
        waiting = http.post(
            "/v1/jobs", json={"device": "cuda" if job["environment"]["interpreter"] else "cpu"}
        )

        assert (done.returncode, job) == (0, http.get(f"/v1/jobs/{job['id']}").json())
        assert job["id"] in kvet("jobs", **lab).stdout
        assert "PASS" in kvet("show", job["id"], **lab).stdout
        assert "is cancelled" in kvet("cancel", waiting.json()["id"], **lab).stdout
        assert kvet("check", "--shape", "1000000x1000000", "--mode", "eager", **lab).returncode == 3
        assert kvet("jobs", **lab | {"KVET_TOKEN": "wrong"}).returncode == 2


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["check", "--mode", "memchek"], "did you mean 'memcheck'"),
        (["check", "--shape", "8x-2"], "negative"),
        (["check", "--arg", "offset"], "NAME=VALUE"),
        (["check", "norms"], "unknown kernel 'norms': no kvet.toml lists any"),
        (["check", "--python", "/no/such/python"], "/no/such/python does not exist"),
        (["worker"], "set KVET_URL"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(args, words):
    done = kvet(*args)

    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert words in done.stderr


@pytest.mark.parametrize("config", [None, Path("kvet.toml")])  # the action names the file
def test_a_project_with_no_kernels_does_not_check_our_own_op(tmp_path, monkeypatch, config):
    monkeypatch.chdir(tmp_path)
    assert request_for(CheckOptions()).subject.entry == "kvet_kernels:rms_norm"
    (tmp_path / "kvet.toml").write_text("# [kernels.norm]")

    with pytest.raises(SourceError, match=r"kvet\.toml lists no kernels"):
        list(map(request_for, select(CheckOptions(config=config), []).targets))


def test_a_lab_that_does_not_answer_exits_with_3():
    done = kvet("check", KVET_URL=f"http://127.0.0.1:{free_port()}")

    assert done.returncode == 3
    assert "does not answer" in done.stderr


@pytest.mark.parametrize("example", ["matmul", "cross_entropy"])
def test_the_examples_pass(lab, device, example):
    suite = "standard" if device == "cuda" else "quick"
    options = CheckOptions(
        config=ROOT / "examples" / example / "kvet.toml", fields={"suite": suite}
    )

    job = lab.wait(lab.submit(request_for(options)).id)

    assert job.verdict == "pass", told(job)
