"""`kvet check` as an author uses it: several kernels, reruns, pinned cases and saves."""

import json
import subprocess
import tomllib
from xml.etree import ElementTree

import pytest
import torch

from kvet import Client, LabError, pinning
from kvet.cli.running import client_for
from kvet.failures import Failures
from kvet.project import CheckOptions, request_for
from kvet.reports.terminal import job_as_text
from kvet.testing import capture
from kvet_schemas.cases import Case, complete
from kvet_schemas.findings import Finding
from kvet_schemas.jobs import Job
from kvet_schemas.requests import JobRequest
from kvet_schemas.trees import SourceError
from tests.helpers import HEADER, RIGHT
from tests.processes import KVET, TOKEN, kvet, up, wait_for

WRONG_IF = "\ndef rms_norm(x, weight, eps):\n    return right(x, weight, eps) * (1 + ({}))\n"
PROJECT = """# Our norms.
[kernels.broken]
entry = "broken.py:rms_norm"
suite = "quick"
modes = ["eager"]

# The old one.
[kernels.sound]
entry = "sound.py:rms_norm"
suite = "quick"
modes = ["eager"]
"""


def save(file, wrong_if):
    file.write_text(HEADER + RIGHT + WRONG_IF.format(wrong_if))


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    with up(tmp_path_factory.mktemp("lab")) as http:
        yield http


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "kvet.toml").write_text(PROJECT)
    save(tmp_path / "broken.py", "x.dim() > 2")
    save(tmp_path / "sound.py", "0")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run(http, folder):
    return lambda *args: kvet(*args, KVET_URL=str(http.base_url), KVET_TOKEN=TOKEN)


def test_all_kernels_end_with_one_table_and_the_last_failure_runs_alone(run, folder):
    done = run("check")

    assert done.returncode == 1, done.stderr
    rows = [line.split() for line in done.stdout.splitlines()[-2:]]
    assert [row[:2] for row in rows] == [["broken", "fail"], ["sound", "pass"]]
    assert "wrong_output" in rows[0]

    save(folder / "broken.py", "0")
    again = json.loads(run("check", "--last-failed", "--json").stdout)
    assert [(c["case"]["id"], c["outcome"]) for c in again["checks"]] == [("1x1x2 fp32", "passed")]
    everything = run("check", "--last-failed", "--json")
    assert "Nothing failed last time" in everything.stderr
    assert [job["verdict"] for job in json.loads(everything.stdout)] == ["pass", "pass"]


def test_one_bad_kernel_does_not_block_the_others_but_all_do_not_pass(run, folder):
    (folder / "kvet.toml").write_text(PROJECT.replace("suite", 'op = "nope"\nsuite', 1))
    small = ["--shape", "2x4", "--dtype", "fp32"]

    one, every = run("check", "sound", *small), run("check", *small, "--format", "junit")

    assert (one.returncode, every.returncode) == (0, 2), one.stderr + every.stderr
    suites = ElementTree.fromstring(every.stdout)
    assert {s.get("name"): s.get("errors") for s in suites} == {"sound": "0", "kvet.toml": "1"}
    for done in (one, every):
        assert done.stderr.count("kernels.broken: unknown op 'nope'") == 1


def test_fail_fast_stops_the_job_and_those_after_it(run, folder):
    save(folder / "sound.py", "__import__('time').sleep(60) or 0")

    done = run("check", "broken", "sound", "--fail-fast", "--json")

    first, second = json.loads(done.stdout)
    assert (done.returncode, first["verdict"], second["status"]) == (1, "fail", "cancelled")
    assert "the job stops at its first failure" in {check["reason"] for check in first["checks"]}


def test_a_pinned_case_runs_whatever_else_is_asked_for(run, folder):
    job = json.loads(run("check", "broken", "--json").stdout)

    assert "Pinned 1x1x2 fp32" in run("pin", job["id"]).stderr

    pinned = 'pinned = [\n    {shape = [1, 1, 2], dtype = "float32"},\n]\n'
    assert (folder / "kvet.toml").read_text() == PROJECT.replace("\n# The", f"{pinned}\n# The")
    request = request_for(CheckOptions("broken", fields={"shapes": ["4x8"], "dtypes": ["bf16"]}))
    assert [case.id for case in request.named_cases()] == ["1x1x2 fp32", "4x8 bf16"]


DRAWN = """
def inputs(draw):
    x = draw.tensor("x", (draw.size("rows", max=9), 2))
    return {"x": x, "power": draw.choice("power", [2, None])}

def reference(x, power):
    return x ** (power or 1)

def f(x, power):
    return x ** (power or 1 + (len(x) > 2))
"""


def test_a_drawn_case_fails_again_when_pinned_and_is_dropped_once_its_size_is_gone(run, folder):
    op = '[ops.f]\ninputs = "drawn.py:inputs"\nreference = "drawn.py:reference"\n'
    toml = op + '[kernels.f]\nentry = "drawn.py:f"\nsuite = "quick"\nmodes = ["eager"]\n'
    (folder / "kvet.toml").write_text(toml)
    (folder / "drawn.py").write_text(DRAWN)

    def outcomes(*args):
        checks = json.loads(run("check", *args, "--json").stdout)["checks"]
        return [(c["case"]["dims"], c["case"]["scalars"]["power"], c["outcome"]) for c in checks]

    run("pin", json.loads(run("check", "--json").stdout)["id"])
    assert ({"rows": 3}, None, "failed") in outcomes("--size", "power=2")

    (folder / "kvet.toml").write_text(toml)
    (folder / "drawn.py").write_text(DRAWN.replace('"rows", max=9', '"few", max=2'))
    assert {outcome for *_, outcome in outcomes("--last-failed")} == {"passed"}


def test_a_capture_is_a_case_and_its_failure_has_a_repro(run, http, folder):
    save(folder / "broken.py", "bool((x > 5000).any())")
    capture("step.safetensors", x=torch.full((8, 3), 9000.0).T, grad=torch.ones(3, 8))

    done = run("check", "broken.py:rms_norm", "--tensors", "step.safetensors", "--json")

    job = json.loads(done.stdout)
    case = job["findings"][0]["case"]
    assert (case["capture"], case["inputs"]["x"]["strides"]) == ("step.safetensors", [1, 3])
    assert job["request"]["captures"] == {}
    rerun = http.post(f"/v1/jobs/{job['id']}/rerun").json()["id"]
    assert http.get(f"/v1/jobs/{rerun}?wait=60", timeout=90).json()["verdict"] == "fail"
    (folder / "repro.py").write_text(run("repro", job["id"]).stdout)
    (folder / "step.safetensors").unlink()
    shown = subprocess.run([KVET[0], "repro.py"], capture_output=True, text=True)
    assert (shown.returncode, "wrong_output" in shown.stdout) == (1, True), shown.stderr


def test_python_is_a_path_on_this_machine_or_a_name_on_a_lab(monkeypatch):
    monkeypatch.setenv("KVET_URL", "http://127.0.0.1:1")

    lab, name = client_for("nightly", warm=False)
    local, no_name = client_for("./env/bin/python", warm=False)

    assert (lab.url, name, local.url, no_name) == ("http://127.0.0.1:1", "nightly", None, None)


def test_a_report_is_printed_whatever_the_locale(http, folder):
    (folder / "broken.py").write_text("def rms_norm(x, weight, eps):\n    1 / 0  # Größe\n")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    done = kvet("check", "broken", KVET_URL=str(http.base_url), KVET_TOKEN=TOKEN, **ascii_only)

    assert (done.returncode, "1 / 0  # Größe" in done.stdout) == (1, True), done.stderr


def test_watch_reruns_the_last_failure_first_on_each_save(folder, monkeypatch):
    monkeypatch.setenv("KVET_DATA_DIR", str(folder / "data"))
    log = folder / "log"

    def rounds(count):
        wait_for(lambda: log.read_text().count("Waiting for a save") == count)
        return log.read_text().split("Waiting for a save")[count - 1]

    with log.open("w") as out:
        process = subprocess.Popen([*KVET, "check", "broken", "--watch"], stdout=out, stderr=out)
    try:
        assert "FAIL" in rounds(1)
        save(folder / "broken.py", "x.dim() >= 3")
        assert ["eager", "-", "1", "-"] in [line.split() for line in rounds(2).splitlines()]
        (folder / "kvet.toml").write_text(PROJECT + "oops")
        assert "not valid TOML" in rounds(3)
        (folder / "kvet.toml").write_text(PROJECT.replace("broken.py", "later.py"))
        assert "there is no file" in rounds(4)
        save(folder / "later.py", "0")
        wait_for(lambda: "PASS" in log.read_text())
        assert ["eager", "9", "-", "-"] in [line.split() for line in log.read_text().splitlines()]
    finally:
        process.terminate()
        process.wait(30)


def failed_on(case, op="layernorm", args=()):
    candidate = {"files": {"sound.py": ""}, "entry": "sound.py:rms_norm", "args": dict(args)}
    request = JobRequest(op=op, candidate=candidate)
    case = complete(request.spec, Case.model_validate(case))
    return Job(
        id="1", status="finished", verdict="fail", op=op, entry="sound.py:rms_norm", owner="",
        seed=0, created_at=0, request=request,
        findings=[Finding(kind="wrong_output", mode="eager", message="", case=case)],
    )  # fmt: skip


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_pinning_keeps_every_trait_and_the_file_as_it_was_saved(folder, encoding):
    path = folder / "kvet.toml"
    path.write_text(PROJECT + 'op = "layernorm"\n', encoding, newline="\r\n")
    inputs = {"x": {"strides": [20, 3], "offset": 1}, "weight": {"dtype": "fp32"}, "bias": None}
    traits = {"inputs": inputs, "grad": {"layout": "expanded"}, "scalars": {"eps": 0.5}}
    job = failed_on({"shape": [2, 5], "dtype": "fp16", "autocast": "fp16", **traits})

    assert [len(pinning.pin(job, None)[1]) for _ in range(2)] == [1, 0]

    assert request_for(CheckOptions("sound")).named_cases() == [job.findings[0].case]
    text = path.read_bytes().decode(encoding)
    assert text.startswith(PROJECT.replace("\n", "\r\n"))
    assert "dims" not in tomllib.loads(text)["kernels"]["sound"]["pinned"][0]


ENTRY = 'entry = "sound.py:rms_norm"'
OTHER = '[kernels.broken]\nentry = "broken.py:rms_norm"\n'


@pytest.mark.parametrize(
    "text",
    [
        f"[kernels.sound]\n{ENTRY}\n[[kernels.sound.pinned]]\nshape = [7]",
        f"[kernels.sound]\n{ENTRY}\n{OTHER}[kernels.sound.layouts]\nx = []\n",
        f'[kernels]\nsound.{ENTRY}\nsound.suite = "quick"\n',
        f"[kernels]\nsound = {{ {ENTRY} }}\n",
    ],
    ids=["no final newline", "split", "dotted", "inline"],
)
def test_pinning_takes_toml_as_it_is_written(folder, text):
    (folder / "kvet.toml").write_text(text)
    job, before = failed_on({"shape": [2, 5]}, "rmsnorm"), request_for(CheckOptions("sound"))

    pinning.pin(job, None)

    after = request_for(CheckOptions("sound"))
    assert after.named_cases() == [*before.named_cases(), job.findings[0].case]
    assert after.model_copy(update={"pinned": before.pinned}) == before


def test_a_case_that_failed_with_other_arguments_is_not_pinned(folder):
    with pytest.raises(SourceError, match=r"ran with args = \{'fast': True\}"):
        pinning.pin(failed_on({"shape": [2, 5]}, "rmsnorm", {"fast": True}), None)


def test_a_failure_is_rerun_under_any_name_and_in_its_python_until_it_no_longer_fits(folder):
    Failures().note(CheckOptions("sound", python="./env"), failed_on({"shape": [2, 5]}, "rmsnorm"))

    [again] = Failures().again(CheckOptions(), ["sound.py:rms_norm"])
    (folder / "kvet.toml").write_text(OTHER)

    assert (again.target, again.python) == ("sound", "./env")
    assert Failures().again(CheckOptions(), []) == []


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (lambda file: b"PK\x03\x04" + file, "not a safetensors file"),
        (lambda file: file[:-4], "cut short, within 'x'"),
        (lambda file: file.replace(b'"x"', b'"X"'), "unknown tensor 'X'; did you mean 'x'"),
        (lambda file: file.replace(b"F32", b"F64"), "'x' is F64"),
        (lambda file: file.replace(b"shape", b"shaPe"), "header is damaged"),
    ],
)
def test_a_bad_capture_names_its_cause(folder, content, words):
    capture("a.safetensors", x=torch.ones(2, 4))
    (folder / "a.safetensors").write_bytes(content((folder / "a.safetensors").read_bytes()))

    with pytest.raises(SourceError, match=words):
        request_for(CheckOptions("sound", fields={"cases": [{"capture": "a.safetensors"}]}))


def test_the_report_warns_of_another_torch_but_not_of_another_build(cpu_lab):
    job = cpu_lab.check(shapes=["2x4"], dtypes=["fp32"], modes=["eager"])
    release = job.environment.torch.partition("+")[0]

    job.environment.torch = f"{release}+cu999"
    assert "warning" not in job_as_text(job)
    job.environment.torch = "1.13.1"
    assert f"warning: it ran on torch 1.13.1, and you have {release}" in job_as_text(job)


def test_two_runs_in_one_folder_keep_each_other_s_failures(folder):
    one, other = Failures(), Failures()

    one.note(CheckOptions("a"), failed_on({"shape": [2, 5]}))
    other.note(CheckOptions("b"), failed_on({"shape": [2, 5]}))

    assert set(Failures().by_target) == {"a", "b"}


def test_a_data_folder_that_cannot_be_written_costs_no_report(folder, monkeypatch, caplog):
    monkeypatch.setenv("KVET_DATA_DIR", str(folder / "kvet.toml" / "data"))

    Failures().note(CheckOptions("a"), failed_on({"shape": [2, 5]}))

    assert "Set KVET_DATA_DIR" in caplog.text
    with Client() as client, pytest.raises(LabError, match="Set KVET_DATA_DIR"):
        client.jobs()
