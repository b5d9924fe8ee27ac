"""A card that fails is taken out of use, and is never blamed on the kernel."""

import fcntl
import os
import shutil
import threading
from types import SimpleNamespace

import pynvml
import pytest

from kvet import Client, LabError
from kvet.embedded import EmbeddedLab
from kvet_service.settings import ServiceSettings
from kvet_workers import engine
from kvet_workers.daemon import gauge
from kvet_workers.daemon.health import Health
from kvet_workers.isolation import pythons
from kvet_workers.isolation.caches import Cache
from kvet_workers.isolation.cards import Card, visible_cards
from kvet_workers.isolation.job_process import Died
from kvet_workers.isolation.launcher import Launcher
from kvet_workers.settings import WorkerSettings
from tests.helpers import errors, told, written
from tests.processes import TOKEN, kvet, wait_for
from tests.service.acting import SMALL

# Python runs this as it starts. While a file says so, every new process has a broken processor.
BROKEN_PROCESSOR = """
import os, sys, time
from pathlib import Path

def break_down():
    torch, state = sys.modules["torch"], Path(__file__).with_name("state").read_text()
    right = torch.Tensor.sum
    if state == "wrong":
        torch.Tensor.sum = lambda *args, **options: right(*args, **options) + 1
    elif state == "dead":
        torch.Tensor.sum = lambda *args, **options: os.abort()
    elif state == "silent":
        torch.Tensor.sum = lambda *args, **options: time.sleep(60)

os.register_at_fork(after_in_child=break_down)
"""
SUMMING = """
def rms_norm(x, weight, eps):
    return x * torch.rsqrt(x.square().sum(-1, keepdim=True) / x.shape[-1] + eps) * weight
"""


@pytest.fixture(scope="module")
def frail(own_folders, tmp_path_factory):
    """A lab of one slot, and the file that holds the state of its processor."""
    folder, software = tmp_path_factory.mktemp("frail"), tmp_path_factory.mktemp("software")
    (software / "sitecustomize.py").write_text(BROKEN_PROCESSOR)
    (software / "state").write_text("well")
    settings = ServiceSettings(token=TOKEN, data_dir=folder)
    with pytest.MonkeyPatch.context() as pace, EmbeddedLab(settings) as lab:
        pace.setattr("kvet_workers.daemon.worker.HEARTBEAT_S", 0.1)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PYTHONPATH", str(software), prepend=os.pathsep)
            lab.work(
                "cpu", sandbox="off", spares=0, known_good_s=2, recheck_s=0.05, cache_dir=folder
            )
        with Client(*lab.serve()) as client:
            assert client.check(written(SUMMING), **SMALL).verdict == "pass"
            yield client, software / "state", lab.worker


def fault_of(lab):
    return lab.workers()[0].slots[0].fault


@pytest.mark.parametrize(
    ("state", "words"),
    [("wrong", "sums were wrong"), ("dead", "signal 6"), ("silent", "no answer in 2 s")],
)
def test_a_right_kernel_on_a_broken_card_runs_again_once_it_is_mended(frail, state, words):
    lab, processor, _ = frail
    processor.write_text(state)

    job_id = lab.submit(candidate=written(SUMMING), **SMALL, timeout_s=4).id

    assert words in wait_for(lambda: fault_of(lab), 30)
    wait_for(lambda: lab.job(job_id).status != "running", 30)
    waiting = lab.job(job_id)
    assert (waiting.status, waiting.checks, waiting.findings) == ("queued", [], [])
    assert words in waiting.reason
    if state == "wrong":
        assert "out of use" in kvet("workers", KVET_URL=lab.url, KVET_TOKEN=TOKEN).stdout
    processor.write_text("well")
    assert lab.wait(job_id).verdict == "pass"
    wait_for(lambda: not fault_of(lab), 10)


def test_a_slot_that_is_stuck_in_a_job_gives_it_back(frail, monkeypatch):
    lab, _, worker = frail
    monkeypatch.setattr("kvet_workers.daemon.health.OVERDUE_S", 0)
    folder = Cache(worker.launchers[None].cache, "stuck").folder

    with Client(lab.url, lab.make_token("stuck").secret) as owner:
        with folder.with_suffix(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            job_id = owner.submit(**SMALL, timeout_s=0.5).id
            assert "had not ended" in wait_for(lambda: fault_of(lab), 30)
            wait_for(lambda: owner.job(job_id).status == "queued", 10)
            owner.cancel(job_id)
        wait_for(lambda: not fault_of(lab), 30)


def test_a_slot_whose_disk_fills_gives_its_job_back_and_takes_none_until_there_is_room(
    frail, monkeypatch
):
    lab, _, _ = frail
    full, runs = shutil.disk_usage("/")._replace(free=0), []

    with monkeypatch.context() as disk:

        def fill(*_):
            runs.append(disk.setattr("kvet_workers.daemon.room.shutil", filled))
            raise OSError("No space left on device")

        filled = SimpleNamespace(disk_usage=lambda _: full)
        disk.setattr(engine, "run", fill)
        ids = [lab.submit(candidate=written(SUMMING), **SMALL).id for _ in range(2)]

        assert "disk is full" in wait_for(lambda: fault_of(lab), 30)
        wait_for(lambda: all("disk is full" in (lab.job(each).reason or "") for each in ids), 30)
        assert [lab.job(each).status for each in ids] == ["queued"] * 2
        with Client() as embedded, pytest.raises(LabError, match="disk is full"):
            embedded.submit(device="cpu")

    assert ([lab.wait(each).verdict for each in ids], len(runs)) == (["pass"] * 2, 1)


def test_a_card_that_stops_answering_nvml_is_checked_with_no_job(frail, monkeypatch):
    _, processor, worker = frail
    faults, lost = [], threading.Event()

    def handle(_):
        if lost.is_set():
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)

    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", handle)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUtilizationRates", lambda _: SimpleNamespace(gpu=25))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda _: SimpleNamespace(used=7))
    monkeypatch.setattr(gauge, "EVERY_S", 0.01)
    monkeypatch.setattr(gauge, "SILENT_S", 0.3)
    health = Health(worker.launchers[None], Card("GPU-none", None, "1"), faults.append)
    try:
        load = wait_for(lambda: health.gauge.load, 10)
        processor.write_text("dead")
        lost.set()
        wait_for(lambda: faults, 30)
    finally:
        health.close()
        processor.write_text("well")

    assert (load.busy, load.memory_bytes, health.gauge.load) == (0.25, 7, None)


def test_a_card_that_is_dead_at_the_start_leaves_the_others_at_work(
    own_folders, tmp_path, monkeypatch, caplog
):
    start, started = Launcher.start, []

    def start_one_dead(*args, **options):
        started.append(process := start(*args, **options))
        if len(started) == 1:
            process.end(Died("found no card"))
        return process

    monkeypatch.setattr(Launcher, "start", start_one_dead)
    monkeypatch.setattr("kvet_workers.daemon.worker._cards", lambda *_: [None, None])
    settings = ServiceSettings(token=TOKEN, only_worker="two-cards", data_dir=tmp_path)

    with EmbeddedLab(settings) as lab:
        lab.work("cpu", worker_name=settings.only_worker, sandbox="off", spares=0)
        with Client(*lab.serve()) as client:
            assert client.check(written(SUMMING), **SMALL).verdict == "pass"
            assert [slot.index for slot in client.workers()[0].slots] == [1]

    assert "left out until the worker is restarted" in caplog.text


def test_heartbeats_tell_the_load(lab):
    load = wait_for(lambda: lab.workers() and lab.workers()[0].slots[0].load)

    assert load.memory_bytes > 0


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("deed", "kind"),
    [
        ("tl.store(X + 2**40, 1.0)", "crash"),
        ("while tl.load(X, volatile=True) < 1e30: tl.store(X + 1, 1.0)", "timeout"),
    ],
    ids=["fault", "hang"],
)
def test_a_kernel_s_own_fault_on_a_healthy_card_fails_the_kernel(gpu_lab, deed, kind):
    source = f"""
    @triton.jit
    def kernel(X):
        {deed}

    def rms_norm(x, weight, eps):
        kernel[(1,)](torch.zeros(2, device=x.device))
        return right(x, weight, eps)
    """

    job = gpu_lab.check(written(source), **SMALL, timeout_s=20)

    assert (job.verdict, errors(job)[0].kind) == ("fail", kind), told(job)
    assert gpu_lab.check(**SMALL).verdict == "pass"
    assert fault_of(gpu_lab) is None


@pytest.mark.gpu
def test_the_known_good_check_passes_on_the_card_and_fails_on_one_that_is_gone():
    real, faults = visible_cards()[0], []
    gone = Card("GPU-00000000-0000-0000-0000-000000000000", real.minor, real.driver)
    launcher = Launcher(
        WorkerSettings(known_good_s=120), pythons.own(), on_gpu=True, sandboxed=False
    )
    try:
        for card in (real, gone):
            health = Health(launcher, card, lambda _: None)
            health.doubt()
            health.settle(lambda: False)
            faults.append(health.fault)
            health.close()
    finally:
        launcher.close()

    assert faults[0] is None
    assert "known-good check failed" in faults[1]
