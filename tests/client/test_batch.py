"""`kvet batch` and `Client.batch`, embedded and against a service whose worker the test plays."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from kvet import Client, LabError, client, solutions
from kvet.project import CheckOptions
from kvet_schemas.trees import SourceError
from tests.client.test_shared_lab import http, kvet  # noqa: F401
from tests.helpers import RIGHT, written
from tests.problems.test_flashinfer import SOL
from tests.problems.test_gpumode import TASK
from tests.problems.test_kernelbench import NO_RELU, PROBLEM, SOLUTION
from tests.processes import KVET, TOKEN, stopped_after, wait_for
from tests.service.acting import SMALL
from tests.service.test_batches import finish

FEW = [
    "--op",
    "rmsnorm",
    "--entry",
    "right",
    "--shape",
    "2x4",
    "--dtype",
    "fp32",
    "--mode",
    "eager",
]


@pytest.fixture
def write(tmp_path, monkeypatch):
    def files(texts):
        for name, text in texts.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)

    monkeypatch.chdir(tmp_path)
    return files


@pytest.fixture
def remote(http, monkeypatch):  # noqa: F811
    monkeypatch.setenv("KVET_URL", str(http.base_url))
    monkeypatch.setenv("KVET_TOKEN", TOKEN)
    return http


def read(source, entry=None, **options):
    return solutions.read(Path(source), CheckOptions(**options), entry, iter)


def test_a_folder_s_solutions_find_their_problems(write):
    problems = ["level1/19_ReLU.py", "level2/19_Conv.py", "level2/2_Norm.py"]
    write({f"problems/{name}": PROBLEM for name in problems})
    task = {"task.yml": TASK, "task.py": "", "reference.py": "", "../utils.py": ""}
    write({f"problems/twice/{name}": text for name, text in task.items()})
    expected = {
        "2_Norm/b.py": "2_Norm.py",
        "19_ReLU.py": "19_ReLU.py",
        "level_2_problem_19_sample_2_kernel.py": "19_Conv.py",
        "level_2_problem_19_sample_10_kernel.py": "19_Conv.py",
        "twice/task.py": "twice/task.yml",
    }
    write({f"run/{name}": "import helper" for name in expected})
    write({"run/helper.py": "", "run/_draft.py": "", "run/notes.txt": ""})

    found = read("run", problem=Path("problems"))

    assert [(r.origin.kernel, r.problem.file) for r in found] == list(expected.items())
    write({"run/problem_19.py": "", "run/level1/problem_2.py": ""})
    with pytest.raises(SourceError, match=r"problem_2.py: no problem.*\nproblem_19.py: 2 problems"):
        read("run", problem=Path("problems"))


def test_a_definition_s_solutions_are_json_and_keep_their_names(write):
    source = {"path": "main.py"}
    spec = {"language": "triton", "entry_point": "main.py::run"}
    solution = {"name": "mine", "definition": SOL["name"], "spec": spec, "sources": [source]}
    write({"set/normed/definition.json": json.dumps(SOL), "set/run/normed/main.py": "run = 1"})
    write({"set/normed/workload.jsonl": '{"uuid": "a", "axes": {"n": 4}, "inputs": {}}'})
    write({"set/run/normed/a.json": json.dumps(solution)})

    [request] = read("set/run", problem=Path("set"))

    assert (request.origin.kernel, request.spec.name) == ("mine", "normed")


def test_a_line_is_a_request_or_names_local_files(write):
    lines = [
        SMALL | {"seed": 1},
        {"solution": "a.py", "problem": "p.py", "name": "mine", "fail_fast": True},
        {"solution": "a.py:f", "op": "softmax", "reference": "p.py:g"},
    ]
    write({"d/a.py": "", "d/p.py": PROBLEM, "d/all.jsonl": "\n\n".join(map(json.dumps, lines))})

    raw, solved, own = found = read("d/all.jsonl", fields={"seed": 7, "suite": None})

    assert [(r.origin.kernel, r.seed) for r in found] == [
        ("all.jsonl:1", 7), ("mine", 7), ("a.py:f", 7),
    ]  # fmt: skip
    assert (raw.shapes, solved.fail_fast, solved.problem.file) == ([[2, 4]], True, "p.py")
    assert (own.op, own.reference) == ("softmax", "d/p.py:g")


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["none"], "there is no folder or file none"),
        (["s"], "--entry NAME or --problem"),
        (["s", *FEW, "--mode", "eagre"], "kvet: modes.1: unknown mode 'eagre'"),
        (["s", *FEW, "-o", "none/out.jsonl"], "No such file"),
        (["empty.jsonl"], "has 0 solutions"),
        (["bad.jsonl"], "bad.jsonl:2: it is not JSON"),
        (["bad.jsonl"], "bad.jsonl:3: a line is a request"),
        (["bad.jsonl"], "bad.jsonl:4: there is no file"),
    ],
)
def test_a_mistake_sends_nothing(remote, write, args, words):
    write({"s/a.py": RIGHT, "s/b.py": RIGHT, "empty.jsonl": "\n"})
    write({"bad.jsonl": '{}\n{\n[]\n{"solution": "c.py:f"}'})

    done = kvet("batch", *args)

    assert (done.exit_code, words in done.output) == (2, True), done.output
    assert not remote.get("/v1/batches").json()["batches"]


def test_after_ctrl_c_the_same_command_resumes_and_after_its_end_starts_anew(
    remote, write, monkeypatch
):
    write({f"s/{name}.py": RIGHT for name in "abc"})
    monkeypatch.setattr(client, "JOBS_AT_ONCE", 2)

    def interrupted():
        def ctrl_c(*_):
            raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(Client, "follow_batch", ctrl_c)
            return kvet("batch", "s", *FEW)

    assert "The same command resumes it" in interrupted().output
    finish(remote, own=200)
    finish(remote, "failed", findings=[{"kind": "race", "mode": "eager", "message": "m"}])
    finish(remote, own=40)
    done = kvet("batch", "s", *FEW, "--json")

    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(job["origin"]["kernel"], job["verdict"]) for job in lines] == [
        ("a.py", "pass"), ("b.py", "fail"), ("c.py", "pass"),
    ]  # fmt: skip
    assert done.exit_code == 1
    for words in ("1 race", "correct: 2 of 3 (66.7%)", "fast_2 33.3%", "rmsnorm  1     c.py"):
        assert words in done.stderr
    interrupted()
    new, _ = json.loads(kvet("batches", "--json").stdout)["batches"]
    assert "3 of 3 are cancelled" in kvet("cancel", new["id"]).output
    assert "there is no job 'none'" in kvet("cancel", "none").output


def test_the_client_sends_a_problem_once_and_waits(remote, monkeypatch):
    problem, sent, send = {"files": {"p.py": PROBLEM}, "file": "p.py"}, [], httpx.Client.send
    monkeypatch.setattr(
        httpx.Client,
        "send",
        lambda *args, **more: sent.append(args[1].content) or send(*args, **more),
    )
    jobs = [{"problem": problem, "candidate": written(f"# {n}")} for n in range(2)]

    with Client() as lab, ThreadPoolExecutor() as pool:
        waiting = pool.submit(lab.batch, jobs)
        wait_for(lambda: lab.batches().batches, 30)
        for _ in jobs:
            finish(remote)
        batch = waiting.result(30)
        with pytest.raises(LabError, match=r"jobs\.1: op: unknown op"):
            lab.batch([SMALL, {"op": "none"}])

    assert ([job.verdict for job in batch.jobs], batch.totals.correct) == (["pass"] * 2, 2)
    assert b"".join(sent).count(b"get_init_inputs") == 1


@pytest.mark.gpu
def test_on_a_gpu_a_problem_and_an_op_are_ranked_with_speed_ups(gpu_lab):
    solved = {
        "problem": {"files": {"p.py": PROBLEM}, "file": "p.py"},
        "candidate": {"files": {"a.py": SOLUTION}, "entry": "a.py:ModelNew"},
    }
    ours = {"shapes": ["4096x1024"], "dtypes": ["bf16"], "modes": ["eager", "bench"]}

    batch = gpu_lab.batch([solved | {"suite": "quick"}, ours])

    assert (batch.totals.correct, batch.totals.accepted) == (2, 1)
    assert batch.jobs[0].speedup == batch.jobs[0].score.speedup > 0
    assert batch.jobs[1].speedup > 0 and batch.totals.fast_p
    assert [job.rank for job in gpu_lab.ranking(batch.id).jobs] == [1, 1]


def test_an_embedded_batch_of_a_problem_goes_on_after_a_signal(write, tmp_path):
    write({"p.py": PROBLEM, "s/a.py": SOLUTION, "s/b.py": NO_RELU, "s/c.py": "x = ("})
    command = [*KVET, "batch", "s", "--problem", "p.py", "--device", "cpu", "--json", "-x"]
    command += ["--mode", "eager", "--benchmark-output", "own.json"]
    options = {"env": os.environ | {"KVET_DATA_DIR": str(tmp_path / "data")}, "text": True}

    with stopped_after(subprocess.Popen(command, stderr=subprocess.PIPE, **options)) as first:
        begun = next(line for line in first.stderr if line.startswith("Batch"))
        first.terminate()  # as Ctrl-C does, which a test in the background would ignore
        assert (first.wait(60), "is paused" in first.stderr.read()) == (3, True)
    done = subprocess.run(command, capture_output=True, timeout=300, **options)

    jobs = [json.loads(line) for line in done.stdout.splitlines()]
    assert begun.partition(" has")[0] in done.stderr
    assert [job["cause"] and job["cause"]["kind"] for job in jobs] == [
        None, "wrong_output", "bad_candidate",
    ]  # fmt: skip
    samples = json.loads(Path("own.json").read_text())["p"]
    assert [sample["correctness"] for sample in samples] == [True, True, False]
    assert "own rule: 2 of 3" in done.stderr and "correct: 1 of 3" in done.stderr
