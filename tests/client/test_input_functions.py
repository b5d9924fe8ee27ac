"""Input functions on their way into a request, and their cases on the way back. No job runs."""

import subprocess
import sys
import tomllib

import pytest
from typer.testing import CliRunner

from kvet import Client, LabError, pinning
from kvet.cli.main import app
from kvet.cli.running import Checking
from kvet.failures import Failures
from kvet.project import CheckOptions, files_of, request_for
from kvet_schemas.cases import Case, complete
from kvet_schemas.findings import Finding
from kvet_schemas.jobs import Job
from kvet_schemas.reports.results import Result
from kvet_schemas.trees import SourceError
from tests.github import made_up

TOML = """
[ops.scale]
inputs = "ops/scale.py:inputs"
reference = "truth.py:reference"
mutates = ["out"]

[kernels.scale]
entry = "k.py:f"
env = { FAST = 1, MODE = "a" }
sizes = { group = 4, causal = true }
"""
FILES = {"k.py": "", "truth.py": "", "ops/scale.py": "import lengths", "ops/lengths.py": ""}
OWN_OP = ["--inputs", "ops/scale.py:inputs", "--ref", "truth.py:reference"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "ops").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def sent(monkeypatch):
    """The requests that were submitted."""
    requests = []

    def note(_, request, **__):
        requests.append(request)
        raise LabError("not sent")

    monkeypatch.setattr(Client, "submit", note)
    return requests


def kvet(*args):
    return CliRunner().invoke(app, args)


def failed(request, case):
    case = complete(request.spec, Case.model_validate(case))
    return Job(
        id="1", status="finished", verdict="fail", op=request.spec.name, owner="", seed=0,
        entry=request.subject.entry, created_at=0, request=request, origin=request.origin,
        findings=[Finding(kind="wrong_output", mode="eager", message="", case=case)],
    )  # fmt: skip


def test_the_type_for_annotations_loads_no_torch():
    script = "import sys; from kvet import Draw; sys.exit('torch' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_an_op_s_function_is_sent_and_watched_with_its_imports_from_any_folder(folder, monkeypatch):
    (folder / "kvet.toml").write_text(TOML)
    monkeypatch.chdir(folder / "ops")

    request = request_for(CheckOptions("scale", sizes=["group=2"], env=["MODE=b=c"]))
    unlisted = request_for(CheckOptions("lengths.py:g"))

    assert (request.spec.function, request.candidate.files) == ("ops/scale.py:inputs", FILES)
    assert request.sizes == {"group": 2, "causal": True}
    assert request.candidate.env == {"FAST": "1", "MODE": "b=c"}
    assert folder / "ops/lengths.py" in files_of(CheckOptions("scale"))
    assert (unlisted.spec.function, unlisted.sizes) == ("ops/scale.py:inputs", {})


def test_the_command_line_alone_describes_an_op(sent):
    sizes = ["n=64", "causal=TRUE", "p = 0.5", "act=gelu", "bias=none", "tile=(2, 3)"]
    flags = [word for size in sizes for word in ("--size", size)]

    kvet("check", "k.py:softmax", *OWN_OP, *flags, "--mutates", "out,cache", "--env", "N=007")

    [request] = sent
    op = request.spec
    assert (op.name, op.function, op.mutates) == ("custom", "ops/scale.py:inputs", ["out", "cache"])
    assert (request.candidate.files, request.candidate.env) == (FILES, {"N": "007"})
    assert list(request.sizes.values()) == [64, True, 0.5, "gelu", None, "(2, 3)"]


def test_inputs_replace_a_table_whose_reference_and_aliases_stay():
    op = request_for(CheckOptions("k.py:f", "rmsnorm", inputs="ops/scale.py:inputs")).spec

    assert (op.function, op.scalars, op.independent) == ("ops/scale.py:inputs", {}, [])
    assert op.reference == "kvet_kernels.references:rms_norm"
    assert "gamma" in op.aliases["weight"] and "epsilon" in op.aliases["eps"]


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["k.py:softmax", *OWN_OP[:2]], "needs a reference (--ref)"),
        (OWN_OP, "name the kernel to check"),
        (["k.py:f", *OWN_OP[2:], "--inputs", "gone.py:inputs"], "there is no file"),
        (["k.py:f", *OWN_OP[2:], "--inputs", "k.py"], "names no function"),
        (["k.py:f", *OWN_OP, "--size", "64"], "--size '64' has no value"),
        (["k.py:f", *OWN_OP, "--env", "A B=1"], "not the name of an environment variable"),
        (["k.py:softmax", "--size", "M=4"], "unknown size 'M'"),
        (["k.py:softmax", "--mutates", "y"], "unknown input 'y'"),
    ],
)
def test_a_mistake_gets_one_line(sent, args, words):
    done = kvet("check", *args)

    assert (done.exit_code, len(done.stderr.splitlines()), sent) == (2, 1, []), done.stderr
    assert words in done.stderr


def test_the_client_sends_the_local_files_of_its_op(sent):
    spec = {"inputs": "ops/scale.py:inputs", "reference": "truth.py:reference"}

    for fields in (spec, {"op": spec}):
        with Client() as client, pytest.raises(LabError, match="not sent"):
            client.check("k.py:f", sizes={"n": 2}, env={"A": "1"}, **fields)

    assert sent[0] == sent[1]
    assert (sent[0].candidate.files, sent[0].sizes) == (FILES, {"n": 2})


def tensor(dtype="bfloat16", layout="contiguous", **traits):
    return {
        "dtype": dtype,
        "shape": [2, 3],
        "layout": layout,
        "strides": [3, 1],
        "offset": 0,
    } | traits


DRAWN = {
    "shape": [2, 3],
    "dtype": "bfloat16",
    "dims": {"rows": 2, "kv heads": 3},
    "scalars": {"causal": False, "bias": None},
    "inputs": {
        "q": tensor(requires_grad=True),
        "k": tensor(layout="transposed", strides=[1, 2], values="large", requires_grad=False),
        "v": tensor("float32", None, strides=[7, 2], offset=1),
        "at": tensor("int64"),
    },
    "grad": {"layout": "scalar"},
}


def test_a_drawn_case_is_pinned_with_every_choice_after_the_init_that_is_suggested(folder):
    options = CheckOptions("k.py:f", reference=OWN_OP[3], inputs=OWN_OP[1], mutates=["out"])
    job = failed(request_for(options), DRAWN)
    with pytest.raises(SourceError, match=r"there is no kvet\.toml") as raised:
        pinning.pin(job, None)
    assert kvet(*str(raised.value).split("`")[1].split()[1:]).exit_code == 0

    assert [len(pinning.pin(job, None)[1]) for _ in range(2)] == [1, 0]

    [pinned] = tomllib.loads((folder / "kvet.toml").read_text())["kernels"]["f"]["pinned"]
    assert pinned == {
        "dtype": "bfloat16",
        "dims": DRAWN["dims"],
        "scalars": {"causal": False, "bias": "None"},
        "inputs": {
            "k": {"layout": "transposed", "values": "large", "requires_grad": False},
            "v": {"dtype": "float32", "strides": [7, 2], "offset": 1},
        },
        "grad": {"layout": "scalar"},
    }


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"inputs": "k.py:inputs"}, "inputs = 'k.py:inputs'"),
        ({"env": ["FAST=0"]}, "env = "),
        ({"mutates": ["q"]}, "mutates = "),
    ],
)
def test_a_case_that_failed_with_other_settings_is_not_pinned(folder, other, words):
    (folder / "kvet.toml").write_text(TOML)

    with pytest.raises(SourceError, match=words):
        pinning.pin(failed(request_for(CheckOptions("scale", **other)), DRAWN), None)


TABLE = """
[ops.t]
inputs = { q = "M H", k = "M kv_heads D" }
dims = { H = "kv_heads * group", D = [64, 128] }
scalars = { p = [1, 2] }
reference = "truth.py:reference"

[kernels.t]
entry = "k.py:f"
"""


@pytest.mark.parametrize("dims", ["{ D = [64, 128] }", '{ H = "kv_heads * group", D = [64, 128] }'])
def test_a_table_s_case_keeps_what_the_command_line_had_pinned(folder, dims):
    (folder / "kvet.toml").write_text(TABLE.replace(TABLE.splitlines()[3], f"dims = {dims}"))
    request = request_for(CheckOptions("t", sizes=["D=128", "p=2"]))
    job = failed(request, {"shape": [5, 6], "dims": {"kv_heads": 3}})

    pinning.pin(job, None)

    [pinned] = request_for(CheckOptions("t")).named_cases()
    assert (pinned.tensors["k"].shape, pinned.scalars) == ([5, 3, 128], {"p": 2})
    assert pinned.dims == job.findings[0].case.dims


def test_the_last_failure_is_rerun_with_the_op_of_its_command_line():
    options = CheckOptions("k.py:f", reference=OWN_OP[3], inputs=OWN_OP[1], env=["A=1"])
    job = failed(request_for(options), DRAWN)
    Failures().note(options, job)

    [again] = map(request_for, Failures().again(CheckOptions(), []))

    assert (again.op, again.candidate) == (job.request.op, job.request.candidate)
    assert again.named_cases() == job.failing_cases


RAISED = "the input function raised KeyError: 'n' (at ops.py:4: return sizes['n'])"


@pytest.mark.parametrize("form", ["text", "junit", "markdown", "github"])
@pytest.mark.parametrize(("verdict", "code"), [("incomplete", 2), ("fail", 1)])
def test_bad_input_is_told_once_and_hides_no_failure(monkeypatch, form, verdict, code):
    checks = [{"mode": "eager", "case": {}, "outcome": "skipped", "reason": "left out"}]
    found = [made_up.finding()] if verdict == "fail" else []
    job = made_up.job(found, verdict=verdict, reason=RAISED, bad_input=True, checks=checks)
    monkeypatch.setattr(Checking, "run", lambda *_: [Result(job)])

    done = kvet("check", "k.py:f", *OWN_OP, "--format", form)

    assert (done.exit_code, done.stdout.count(f"bad input: {RAISED}")) == (code, 1), done.output
    assert ("reads past" in done.stdout) == bool(found)
