"""Jobs run in a user's own Python, which has torch and Triton but nothing of ours."""

import sys
import venv
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from pathlib import Path

import pytest
from pydantic import ValidationError

from kvet import Client
from kvet.client import LabError
from kvet.embedded import EmbeddedLab
from kvet_service.settings import ServiceSettings
from kvet_workers.daemon.slot import CannotStart
from kvet_workers.daemon.worker import Worker
from kvet_workers.harness.process import serving
from kvet_workers.isolation import pythons
from kvet_workers.settings import WorkerSettings
from tests.helpers import errors, stored, told, written
from tests.processes import TOKEN
from tests.service.acting import SMALL

THEIR_TRITON = "3.99.0"
THEIR_PACKAGE = f"""
import os, sys

sys.modules.update(dict.fromkeys(["pydantic", "psutil", "pynvml", "httpx"]))  # importing them fails
os.register_at_fork(
    after_in_child=lambda: setattr(sys.modules["triton"], "__version__", {THEIR_TRITON!r})
)
"""
IN_THEIRS = "import their_package; rms_norm = right"


def empty_environment(folder):
    venv.create(folder, symlinks=True)
    return next(folder.glob("lib/python*/site-packages"))


@pytest.fixture(scope="module")
def their_python(tmp_path_factory):
    """A venv that borrows torch, but not what kernelvet needs. Its Triton tells another version."""
    packages = empty_environment(folder := tmp_path_factory.mktemp("theirs"))
    lenders = {Path(find_spec(name).origin).parents[1] for name in ("torch", "triton", "numpy")}
    lines = [entry for entry in sys.path if entry.endswith("-packages") or Path(entry) in lenders]
    (packages / "their_package.py").write_text(THEIR_PACKAGE)
    (packages / "theirs.pth").write_text("\n".join([*lines, "import their_package"]))
    return folder


def test_a_worker_runs_each_job_in_the_python_that_it_names(their_python, tmp_path, device):
    with EmbeddedLab(ServiceSettings(token=TOKEN, data_dir=tmp_path)) as lab:
        lab.work(device, slots=1, spares=0, pythons=f"theirs={their_python}")
        with Client(*lab.serve()) as client:
            named = client.check(written(IN_THEIRS), **SMALL, python="theirs")
            usual = client.check(written(IN_THEIRS), **SMALL)
            [slot] = client.workers()[0].slots

    assert (named.verdict, named.environment) == ("pass", slot.pythons["theirs"]), told(named)
    assert named.environment.triton == THEIR_TRITON != usual.environment.triton
    assert "their_package" in errors(usual)[0].message


def test_a_client_runs_the_embedded_lab_in_a_given_python(their_python, device, monkeypatch):
    monkeypatch.setenv("KVET_URL", "not a lab")
    modes = ["bounds", "eager", *(["memcheck", "cudagraph", "bench"] if device == "cuda" else [])]
    fields = SMALL | {"modes": modes, "device": device}

    with Client(python=their_python / "bin" / "python") as client:
        right = client.check(**fields)
        wrong = client.check(stored("examples/norms.py:rms_norm"), **fields | {"shapes": ["1x2x2"]})
        with pytest.raises(LabError, match="unknown Python 'nightly'"):
            client.submit(python="nightly")

    assert {check.outcome for check in right.checks} <= {"passed", "skipped"}, told(right)
    assert (right.checks[0].outcome, right.environment.triton) == ("passed", THEIR_TRITON)
    assert (errors(wrong)[0].kind, errors(wrong)[0].argument) == ("out_of_bounds", "X")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("missing", "does not exist"),
        ("text", "is not a program"),
        ("script", "does not run Python code"),
        ("bare", "has no torch, triton, numpy"),
    ],
)
def test_a_path_that_is_no_fit_python_is_refused_with_the_cause(tmp_path, name, words):
    (tmp_path / "text").touch()
    (tmp_path / "script").write_text("#!/bin/sh\necho hello\n")
    (tmp_path / "script").chmod(0o755)
    empty_environment(tmp_path / "bare")

    with Client(python=tmp_path / name) as client, pytest.raises(LabError, match=words) as refusal:
        client.submit(**SMALL)

    assert refusal.value.status == 400


def test_a_torch_that_is_too_old_is_refused(tmp_path):
    packages = empty_environment(tmp_path)
    for name in ("torch", "triton", "numpy"):
        (packages / name).mkdir()
        for file in ("__init__.py", "version.py"):
            (packages / name / file).write_text("__version__ = '2.4.1+cu121'\n")

    with pytest.raises(pythons.BadPython, match=r"torch 2\.4\.1\+cu121; jobs need 2\.11"):
        pythons.at(str(tmp_path))


def test_a_worker_warns_of_a_torch_newer_than_any_that_was_tested(monkeypatch, caplog):
    versions = {"torch": "2.100.0.dev1+cpu", "triton": "3.6.0"}
    newer = pythons.own().model_copy(update={"versions": versions, "cuda": False})
    monkeypatch.setattr(pythons, "own", lambda: newer)

    with pytest.raises(CannotStart):  # it ends before it would import torch
        Worker(WorkerSettings(device="cuda", token=TOKEN))

    [warning] = caplog.messages
    assert "torch 2.100.0.dev1+cpu is newer than" in warning


def test_names_are_read_from_the_environment(monkeypatch):
    monkeypatch.setenv("KVET_PYTHONS", "old=/a, new = /b,")
    assert WorkerSettings().pythons == {"old": "/a", "new": "/b"}

    monkeypatch.setenv("KVET_PYTHONS", "/a")
    with pytest.raises(ValidationError, match="is not NAME=PATH"):
        WorkerSettings()


def test_kept_bytecode_never_stands_for_another_job_s_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "pycache_prefix", str(tmp_path / "bytecode"))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)

    def loaded(source):
        serving.write_sources(tmp_path, {"kernel.py": source})
        return SourceFileLoader("kernel", str(tmp_path / "kernel.py")).get_code("kernel").co_names

    assert [loaded(f"{name} = 1") for name in "abc"] == [("a",), ("b",), ("c",)]
    assert list(tmp_path.glob("bytecode/**/kernel.*.pyc"))
