from pathlib import Path
from types import SimpleNamespace

import pytest

from kvet.doctor import host
from kvet_schemas.builtin_ops import builtin_op
from kvet_schemas.cases import Case, complete
from kvet_schemas.jobs import LaunchProfile
from kvet_schemas.requests import JobRequest
from kvet_workers.commands import Assignment, RunCheck
from kvet_workers.daemon.tools import missing_means
from kvet_workers.harness import checking, places
from kvet_workers.harness.candidate.subject import Subject
from kvet_workers.harness.modes import profile
from kvet_workers.harness.trial import Trial
from kvet_workers.profiler import report, tool
from kvet_workers.protocol import plain_case, plain_op
from tests.helpers import told, written

REPORTS = Path(__file__).with_name("reports")
STAND_IN = """#!/bin/sh
case "$*" in
    --version) echo NVIDIA Nsight Compute; echo Version 2025.3.1.0;;
    --export*) {measuring};;
    *"--page raw"*) cat {reports}/conflicts.csv;;
    *) sed 's/<Unable to open source file>/copy();\\r/' {reports}/source.csv;;
esac
"""
REFUSING = "echo ==ERROR== ERR_NVGPUCTRPERM - no permission; exit 1"
# It reads down the columns, and it is tuned, which must not show.
CROSSWISE = """
@triton.autotune([triton.Config({}, num_warps=n) for n in (4, 8)], key=[])
@triton.jit
def crosswise(X, Y, M, N: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, N)
    x = tl.load(X + row + at * M)
    powers = tl.exp(x - tl.max(x))
    tl.store(Y + row * N + at, powers / tl.sum(powers))

class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        crosswise[(len(x),)](x.T.contiguous(), y := x.new_empty(x.shape), *x.shape)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, dy):
        (y,) = ctx.saved_tensors
        return y * (dy - (dy * y).sum(-1, keepdim=True))

def softmax(x):
    return Softmax.apply(x)
"""


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    def install(measuring):
        (program := tmp_path / "bin/ncu").parent.mkdir()
        program.write_text(STAND_IN.format(measuring=measuring, reports=REPORTS))
        program.chmod(0o755)
        monkeypatch.setenv("CUDA_HOME", str(tmp_path))

    return install


def profiled(limit_s=60):
    op = builtin_op("softmax")
    case = plain_case(op, complete(op, Case(shape=[2, 4], dtype="float32")))
    assignment = Assignment(plain_op(op), op.reference, case, "cpu", long_limit_s=limit_s)
    (subject := Subject(assignment, None)).load()
    trial = Trial(subject, RunCheck("profile", case, case))
    return checking.check(trial, "profile"), trial.record


def test_it_runs_only_by_its_own_name():
    assert "profile" not in JobRequest(suite="deep").modes_on("cuda")
    assert "profile" not in JobRequest(modes=["all"]).modes_on("cuda")
    assert JobRequest(modes=["profile"]).modes_on("cuda") == ["profile"]


@pytest.mark.parametrize(
    ("card", "program", "reason"),
    [(None, None, "it needs a GPU"), ("H100", None, tool.NOT_INSTALLED), ("H100", "ncu", None)],
)
def test_a_slot_says_what_it_lacks(card, program, reason):
    launcher = SimpleNamespace(sanitizer=None, profiler=program)

    assert missing_means(launcher, card).get("profile") == reason


def test_another_program_of_that_name_is_not_taken_for_it(stand_in, tmp_path):
    stand_in("true")
    (tmp_path / "bin/ncu").write_text("#!/bin/sh\necho 17.1.0\n")

    assert tool.find() != tmp_path / "bin/ncu"


def test_each_phase_gets_its_launches_and_their_lines(stand_in):
    stand_in("touch $2")

    skipped, record = profiled()

    assert not skipped
    assert [fields["phase"] for fields in record.profiles] == ["forward", "backward"]
    hottest = record.profiles[0]["lines"][0]
    assert hottest["location"] == places.Place("sharedBankConflicts.cu", 88, "copy();")
    assert hottest["share"] == 27795 / 81376
    assert record.profiles[0].keys() == LaunchProfile.model_fields.keys()
    assert "--profile-from-start off --clock-control none" in record.artifacts["profiler"]


@pytest.mark.parametrize(
    ("measuring", "limit_s", "reason"),
    [
        (REFUSING, 60, "counters cannot be read here: ERR_NVGPUCTRPERM - no permission"),
        ("echo ==WARNING== No kernels were profiled.", 60, "Nsight Compute saw no launch"),
        ("sleep 60", 0.2, "Nsight Compute did not finish in 0.2 s"),
    ],
)
def test_it_is_skipped_with_the_reason_and_keeps_the_output(stand_in, measuring, limit_s, reason):
    stand_in(measuring)

    skipped, record = profiled(limit_s)

    assert str(skipped).endswith(reason)
    assert "profiled_call" in record.artifacts["profiler"]
    assert ("==" in record.artifacts["profiler"]) == ("==" in measuring)


@pytest.mark.parametrize(
    ("measuring", "state", "words"),
    [("touch $2", "ok", "2025.3.1.0"), (REFUSING, "limit", "ERR_NVGPUCTRPERM")],
)
def test_the_doctor_tries_it(stand_in, measuring, state, words):
    stand_in(measuring)

    found = host.nsight_compute()

    assert found.state == state and words in found.found


@pytest.mark.parametrize(
    ("path", "file", "source"),
    [
        ("/gone/source/b/kernel.py", "b/kernel.py", "in_b"),
        ("/venv/site-packages/triton/kernel.py", "triton/kernel.py", "as_reported"),
    ],
)
def test_a_line_is_found_though_another_process_compiled_it(
    tmp_path, monkeypatch, path, file, source
):
    monkeypatch.setattr(places, "_source_roots", [tmp_path])
    for folder in "abc":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "kernel.py").write_text(f"in_{folder}\n")

    place = profile.place_of(report.Line(path, 1, "as_reported"), tmp_path)

    assert place == places.Place(file, 1, source)


@pytest.mark.gpu
def test_one_settled_call_is_profiled_down_to_its_lines(gpu_lab):
    case = {"shapes": ["8192x1024"], "dtypes": ["fp32"], "modes": ["profile"]}

    job = gpu_lab.check(written(CROSSWISE, "softmax"), op="softmax", **case)

    [check] = job.checks
    if any(words in (check.reason or "") for words in ("cannot be read here", tool.NOT_INSTALLED)):
        assert job.verdict == "incomplete"
        pytest.skip(check.reason)
    said = f"{told(job)}\n{check.artifacts.get('profiler')}"
    print(said)
    assert job.verdict == "pass", said
    _, own = [launch for launch in check.profiles if launch.phase == "forward"]  # after the copy
    assert len(check.profiles) == 2 + 4  # backward has two products, a sum and a difference
    assert own.name == "crosswise"
    assert own.uncoalesced == pytest.approx(1 - 2 / 9, abs=0.01)  # 8 sectors read for 1 written
    assert all(0 < share <= 1 for share in (own.memory, own.compute, own.occupancy))
    assert own.stalls and 0.1 < own.lines[0].share <= 1
    assert any(line.location.file == "kernel.py" and line.location.source for line in own.lines)
