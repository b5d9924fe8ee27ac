"""Whatever a candidate does to its process costs only the case that it did it on."""

import os
import socket
import time
from contextlib import suppress

import psutil
import pytest

from kvet import Client
from kvet.embedded import EmbeddedLab
from kvet_service.settings import ServiceSettings
from kvet_workers import caches, sandbox
from kvet_workers.settings import WorkerSettings
from tests.helpers import errors, told, written
from tests.processes import KVET, TOKEN, connected, free_port, running, wait_for

ONE = {"shapes": ["2x4"], "dtypes": ["fp32"], "modes": ["eager"]}
sandboxed = pytest.mark.skipif(bool(sandbox.why_unavailable()), reason="needs bubblewrap")
SANDBOXES = [pytest.param("required", marks=sandboxed), "off"]
MIB = 2**20
NAP = f"60.{os.getpid()}"  # seconds, by which a test knows its own `sleep` processes


@pytest.mark.parametrize(
    ("deed", "kind", "words", "located"),
    [
        ("ctypes.string_at(8)", "crash", "signal 11", True),
        ("os._exit(0)", "crash", "status 0", False),
        ("sys.exit(0)", "exception", "SystemExit", True),
        ("while True: pass", "timeout", "no progress for 3 s", True),
        ("while True: print('x' * 9999)", "crash", "printed more than", False),
        ("x.view(7)", "exception", "RuntimeError", True),
    ],
)
def test_one_case_fails_and_the_rest_go_on(cpu_lab, deed, kind, words, located):
    source = f"""
    import ctypes, os, sys

    def rms_norm(x, weight, eps):
        if x.shape == (2, 2):
            {deed}
        return right(x, weight, eps)
    """
    fields = ONE | {"shapes": ["2x2", "3x4", "4x4", "5x4"], "timeout_s": 6}

    job = cpu_lab.check(written(source), **fields)

    outcomes = {check.case.id: check.outcome for check in job.checks}
    assert outcomes.pop("2x2 fp32") == "failed", told(job)
    assert list(outcomes.values()) == ["passed"] * 3, told(job)
    [finding] = errors(job)
    assert finding.kind == kind
    assert words in finding.message
    assert not located or finding.location.source == deed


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


def test_cancelling_ends_the_job_s_processes_and_their_children(cpu_lab):
    source = """
    import subprocess

    def rms_norm(x, weight, eps):
        subprocess.run(["sleep", "987654"], start_new_session=True)
    """

    def sleeping():
        commands = (process.info["cmdline"] for process in psutil.process_iter(["cmdline"]))
        return ["sleep", "987654"] in commands

    job_id = cpu_lab.submit(candidate=written(source), **ONE).id
    wait_for(sleeping)

    assert cpu_lab.cancel(job_id).status == "cancelled"
    wait_for(lambda: not sleeping(), 20)
    assert cpu_lab.check(**ONE).verdict == "pass"


def test_no_job_sees_what_an_earlier_one_left_in_its_process(cpu_lab):
    source = """
    assert not hasattr(torch, "visited")
    torch.visited = True
    rms_norm = right
    """

    assert [cpu_lab.check(written(source), **ONE).verdict for _ in range(2)] == ["pass", "pass"]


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
def test_a_job_finds_no_file_of_another_job(cpu_lab):
    source = f"""
    import os

    assert not os.path.exists({str(WorkerSettings().cache_dir / "compiled")!r})
    for folder in ("/tmp", "/dev/shm", os.environ["HOME"]):
        open(folder + "/left-behind", "x").close()
    rms_norm = right
    """

    assert [cpu_lab.check(written(source), **ONE).verdict for _ in range(2)] == ["pass", "pass"]


@pytest.fixture(scope="module", params=SANDBOXES)
def tight_lab(request, own_folders, tmp_path_factory):
    """A lab with small limits, and the folder of its caches."""
    folder = tmp_path_factory.mktemp("tight")
    settings = ServiceSettings(token=TOKEN, only_worker=f"tight-{request.param}", data_dir=folder)
    with EmbeddedLab(settings) as lab:
        lab.work(
            "cpu", worker_name=settings.only_worker, sandbox=request.param, processes=1, spares=1,
            cache_dir=folder / "cache", cache_bytes=8 * MIB, scratch_bytes=32 * MIB,
            job_disk_bytes=32 * MIB, job_memory_bytes=768 * MIB, job_processes=20,
        )  # fmt: skip
        with Client(*lab.serve()) as client:
            yield client, folder / "cache" / "compiled"


def doing(deed):
    """Each deed is bounded, so that a broken limit fails the test and spares the machine."""
    source = f"""
    import os, subprocess, time
    from pathlib import Path
    from threading import Thread

    cache, MIB = Path(os.environ["TRITON_CACHE_DIR"]).parent, 2**20

    def rms_norm(x, weight, eps):
        if x.shape == (2, 2):
            {deed}
            time.sleep(10)
        return right(x, weight, eps)
    """
    return written(source)


def sleepers():
    commands = (process.info["cmdline"] for process in psutil.process_iter(["cmdline"]))
    return sum(command == ["sleep", NAP] for command in commands)


@pytest.mark.parametrize(
    ("deed", "words"),
    [
        ("held = b'x' * 1024 * MIB", "bytes of memory"),
        (f"[subprocess.Popen(['sleep', '{NAP}']) for _ in range(40)]", "20 processes"),
        (f"os.system('for _ in $(seq 40); do (setsid sleep {NAP} &); done')", "20 processes"),
        ("[Thread(target=time.sleep, args=[10]).start() for _ in range(40)]", "and threads"),
    ],
    ids=["memory", "children", "orphans", "threads"],
)
def test_a_greedy_case_fails_alone(tight_lab, deed, words):
    lab, _ = tight_lab

    job = lab.check(doing(deed), **ONE | {"shapes": ["2x2", "3x4"]})

    assert [check.outcome for check in job.checks] == ["failed", "passed"], told(job)
    assert words in errors(job)[0].message
    wait_for(lambda: not sleepers(), 10)
    assert lab.check(**ONE).verdict == "pass"


@pytest.mark.parametrize("folder", ["cache", "Path.home()"])
def test_a_job_that_fills_the_disk_fails_and_leaves_nothing(tight_lab, folder):
    lab, compiled = tight_lab
    deed = f"[({folder} / f'junk{{n}}').write_bytes(bytes(MIB)) for n in range(64)]"

    job = lab.check(doing(deed), **ONE | {"shapes": ["2x2"]})

    assert job.verdict == "fail", told(job)
    on_tmpfs = job.environment.sandbox and folder != "cache"
    assert ("No space left" if on_tmpfs else "bytes on disk") in errors(job)[0].message
    assert lab.check(**ONE).verdict == "pass"
    assert not list(compiled.rglob("junk*"))


def test_an_untrusted_job_neither_reads_nor_writes_a_kept_cache(tight_lab):
    lab, compiled = tight_lab

    def marking(name, seen):
        return written(f"""
        import os, pathlib

        cache = pathlib.Path(os.environ["TRITON_CACHE_DIR"])
        cache.mkdir(parents=True, exist_ok=True)
        assert [mark.name for mark in cache.glob("*.mark")] == {seen}
        (cache / "{name}.mark").touch()
        rms_norm = right
        """)

    first = lab.check(marking("trusted", []), **ONE)
    if not first.environment.sandbox:
        waiting = lab.submit(**ONE, untrusted=True)
        assert "sandbox" in lab.job(waiting.id, wait=0.5).reason
        lab.cancel(waiting.id)
        return
    jobs = [lab.check(marking("fork", []), **ONE, untrusted=True) for _ in range(2)]
    jobs.append(lab.check(marking("trusted", ["trusted.mark"]), **ONE))

    assert [job.verdict for job in jobs] == ["pass"] * 3
    assert [mark.name for mark in compiled.rglob("*.mark")] == ["trusted.mark"]


def test_no_owner_s_name_leads_out_of_the_caches_or_into_another_s(tmp_path):
    owners = ["github:a/b", "github:a/b/../c", "github:a/c", "github:../../x", "a"]

    folders = {caches.Cache(tmp_path, owner).folder for owner in owners}

    assert folders == set((tmp_path / "compiled").iterdir())
    assert len(folders) == len(owners)


def test_a_cache_is_pruned_between_jobs(tight_lab):
    lab, compiled = tight_lab
    source = """
    import os

    with open(os.environ["TRITON_CACHE_DIR"] + "-big", "wb") as file:
        file.write(bytes(12 * 2**20))
    rms_norm = right
    """
    for stamp in compiled.glob("*.counted"):  # others may free space on this disk meanwhile
        stamp.unlink()

    assert lab.check(written(source), **ONE).verdict == "pass"
    wait_for(lambda: caches.size(compiled) < 8 * MIB, 10)


def test_pruning_takes_old_entries_whole_follows_no_link_and_waits_for_jobs(tmp_path):
    cache = caches.Cache(tmp_path, "ada")
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "big").write_bytes(bytes(8 * MIB))
    (cache.folder / "link").symlink_to(tmp_path / "outside")
    for name in ("old", "newer", "newest"):
        time.sleep(0.02)
        (cache.folder / "triton" / name).mkdir(parents=True)
        (cache.folder / "triton" / name / "binary").write_bytes(bytes(MIB))

    def entries():
        return {entry.name for entry in (cache.folder / "triton").iterdir()}

    with cache.in_use():
        cache.prune(3 * MIB, stop=lambda: True)
    assert (len(entries()), cache.may_exceed(2**40)) == (3, True)
    cache.prune(3 * MIB, stop=lambda: True)
    assert (entries(), cache.may_exceed(2**40)) == ({"newer", "newest"}, False)
    assert (tmp_path / "outside" / "big").exists()


def test_the_cache_of_an_owner_who_has_left_is_emptied(tmp_path):
    gone, here = (caches.Cache(tmp_path, owner) for owner in ("gone", "here"))
    for cache in (gone, here):
        with cache.in_use():
            (cache.folder / "triton").mkdir()
        os.utime(cache.folder.with_suffix(".lock"), (0, 0))
    with here.in_use():
        pass

    caches.empty_unused(tmp_path)

    assert [len(list(cache.folder.iterdir())) for cache in (gone, here)] == [0, 1]


@pytest.mark.parametrize("isolation", SANDBOXES)
def test_no_process_outlives_a_killed_worker(tmp_path, isolation):
    port = free_port()
    command = [*KVET, "up", "--port", port, "--data-dir", tmp_path, "--device", "cpu"]
    env = {"KVET_TOKEN": TOKEN, "KVET_SANDBOX": isolation, "KVET_SPARES": "2"}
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
