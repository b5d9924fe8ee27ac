"""Whatever a candidate does to its process costs only the case that it did it on."""

import socket
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from kvet_workers.settings import WorkerSettings
from tests.helpers import errors, told, written
from tests.isolation.deeds import NAP, ONE, SANDBOXES, doing, sandboxed, sleepers
from tests.processes import KVET, TOKEN, connected, free_port, running, wait_for


@pytest.mark.parametrize(
    ("deed", "kind", "words", "located"),
    [
        ("ctypes.string_at(8)", "crash", "signal 11", True),
        ("os._exit(0)", "crash", "status 0", False),
        ("sys.exit(0)", "exception", "SystemExit", True),
        ("while True: pass", "timeout", "no progress for", True),
        ("while True: print('x' * 9999)", "crash", "printed more than", False),
        ("x.view(7)", "exception", "RuntimeError", True),
    ],
)
def test_one_case_fails_and_the_rest_go_on(lab, device, deed, kind, words, located):
    source = f"""
    import ctypes, os, sys

    def rms_norm(x, weight, eps):
        if x.shape == (2, 2):
            {deed}
        return right(x, weight, eps)
    """
    fields = ONE | {"shapes": ["2x2", "3x4", "4x4", "5x4"]}
    # Half of it is for a hang. On a GPU, the process that takes over is slower to start.
    fields["timeout_s"] = 60 if kind != "timeout" else 6 if device == "cpu" else 24

    job = lab.check(written(source), **fields)

    outcomes = {check.case.id: check.outcome for check in job.checks}
    assert outcomes.pop("2x2 fp32") == "failed", told(job)
    assert list(outcomes.values()) == ["passed"] * 3, told(job)
    [finding] = errors(job)
    assert finding.kind == kind
    assert words in finding.message
    assert not located or finding.location.source == deed
    assert lab.check(**ONE).verdict == "pass"


def test_a_job_that_runs_out_of_time_keeps_what_ended(cpu_lab):
    source = """
    import time

    def rms_norm(x, weight, eps):
        time.sleep(0.2)
        return right(x, weight, eps)
    """
    fields = ONE | {"shapes": [[rows, 4] for rows in range(1, 41)], "timeout_s": 3}

    job = cpu_lab.check(written(source), **fields)

    assert (job.verdict, job.findings, len(job.checks)) == ("incomplete", [], 40)
    assert {check.outcome for check in job.checks} == {"passed", "skipped"}


def test_a_case_too_big_for_the_device_is_no_fault_of_the_kernel(cpu_lab):
    job = cpu_lab.check(**ONE | {"shapes": ["2x4", [2**24, 2**15]]})

    assert (job.verdict, job.findings) == ("incomplete", [])
    assert "too big" in job.reason


def test_cancelling_ends_the_job_s_processes_and_their_children(lab):
    source = """
    import subprocess

    def rms_norm(x, weight, eps):
        subprocess.run(["sleep", "987654"], start_new_session=True)
    """

    def sleeping():
        commands = (process.info["cmdline"] for process in psutil.process_iter(["cmdline"]))
        return ["sleep", "987654"] in commands

    job_id = lab.submit(candidate=written(source), **ONE).id
    wait_for(sleeping)

    assert lab.cancel(job_id).status == "cancelled"
    wait_for(lambda: not sleeping(), 20)
    assert lab.check(**ONE).verdict == "pass"


def test_no_job_sees_what_an_earlier_one_left_in_its_process(cpu_lab):
    source = """
    assert not hasattr(torch, "visited")
    torch.visited = True
    rms_norm = right
    """

    assert [cpu_lab.check(written(source), **ONE).verdict for _ in range(2)] == ["pass", "pass"]


def test_jobs_leave_their_worker_no_descriptors(cpu_lab):
    def held():
        """But for the database's, whose pool may grow."""
        names = []
        for link in Path("/proc/self/fd").iterdir():
            with suppress(FileNotFoundError):
                names.append(link.readlink().name)
        return sum("kvet.db" not in name for name in names)

    def run(*sources):
        return [cpu_lab.check(written(source), **ONE).verdict for source in sources]

    passes, crashes = "rms_norm = right", "import os; os._exit(1)"
    run(passes)  # by now the slot has its spares
    before = held()

    assert run(passes, passes, passes, crashes) == ["pass", "pass", "pass", "fail"]
    wait_for(lambda: held() < before + 4, 10)  # connections come and go


@sandboxed
def test_a_job_sees_no_files_network_secrets_or_privileges(lab, tmp_path):
    (tmp_path / "private").touch()
    with socket.create_server(("127.0.0.1", 0)) as server:
        source = f"""
        import os, socket, sys

        assert not os.path.exists({str(tmp_path / "private")!r})
        assert socket.socket().connect_ex({server.getsockname()!r}) != 0
        assert not [name for name in os.environ if name.startswith("KVET_")]
        assert len([name for name in os.listdir("/proc") if name.isdigit()]) == 2
        assert "CapEff:\\t0000000000000000" in open("/proc/self/status").read()
        assert not os.access(sys.prefix, os.W_OK)
        rms_norm = right
        """

        job = lab.check(written(source), **ONE)

    assert (job.verdict, job.environment.sandbox) == ("pass", True), told(job)


@sandboxed
def test_a_job_finds_no_file_of_another_job(lab):
    source = f"""
    import os

    assert not os.path.exists({str(WorkerSettings().cache_dir / "compiled")!r})
    for folder in ("/tmp", "/dev/shm", os.environ["HOME"]):
        open(folder + "/left-behind", "x").close()
    rms_norm = right
    """

    assert [lab.check(written(source), **ONE).verdict for _ in range(2)] == ["pass", "pass"]


@pytest.mark.parametrize("isolation", SANDBOXES)
def test_no_process_outlives_a_killed_worker(tmp_path, isolation, device):
    port = free_port()
    command = [*KVET, "up", "--port", port, "--data-dir", tmp_path, "--device", device]
    env = {"KVET_TOKEN": TOKEN, "KVET_SANDBOX": isolation, "KVET_SPARES": "2", "KVET_SLOTS": "1"}
    with running(command, TMPDIR=str(tmp_path), **env) as worker, connected(port) as http:
        candidate = doing(f"os.system('(setsid sleep {NAP} &); sleep {NAP}')")
        http.post("/v1/jobs", json=ONE | {"shapes": ["2x2"], "candidate": candidate})
        wait_for(lambda: sleepers() == 2)
        family = psutil.Process(worker.pid).children(recursive=True)

        worker.kill()

    def lives(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    wait_for(lambda: not any(map(lives, family)) and not sleepers(), 20)
