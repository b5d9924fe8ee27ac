import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from kvet_workers.harness.compiler import forks
from kvet_workers.harness.compiler.forks import Work

pytestmark = pytest.mark.slow


def signing(path, then=lambda: None):
    def action():
        with path.open("a") as file:
            print(os.getpid(), file=file)
        then()

    return action


def spin():
    while True:
        pass


def spin_in_a_child():
    subprocess.run([sys.executable, "-c", "while True: pass"], check=True)


def test_work_is_done_once_and_in_another_process(tmp_path):
    signed = tmp_path / "signed"
    works = [Work(tmp_path / "work", signing(signed), 5) for _ in range(4)]

    with ThreadPoolExecutor() as threads:
        states = list(threads.map(Work.finish, works))

    [pid] = signed.read_text().split()
    assert states == ["ended"] * 4
    assert int(pid) != os.getpid()


@pytest.mark.parametrize("endless", [spin, spin_in_a_child])
def test_work_past_its_limit_is_stopped_and_only_a_greater_limit_tries_again(tmp_path, endless):
    signed = tmp_path / "signed"

    assert Work(tmp_path / "work", signing(signed, endless), 1).finish() == "stopped"
    assert Work(tmp_path / "work", signing(signed), 1).finish() == "stopped"
    assert Work(tmp_path / "work", signing(signed), 2).finish() == "ended"
    assert len(signed.read_text().split()) == 2


def test_a_program_that_the_work_starts_gets_only_what_is_left_of_the_limit(tmp_path):
    def in_two_parts():
        while time.process_time() < 1.1:
            pass
        busy = "import time\nwhile time.process_time() < 1.5: pass"
        subprocess.run([sys.executable, "-c", busy], check=True)

    assert Work(tmp_path / "work", in_two_parts, 2).finish() == "stopped"


@pytest.mark.parametrize("action", [lambda: 1 / 0, lambda: os.kill(os.getpid(), 9)])
def test_a_failure_is_not_taken_for_slowness(tmp_path, action):
    assert Work(tmp_path / "work", action, 5).finish() == "ended"


def test_work_whose_owner_dies_is_taken_over(tmp_path):
    owner = (
        "import os, pathlib, sys, time; from kvet_workers.harness.compiler.forks import Work;"
        "Work(pathlib.Path(sys.argv[1]), lambda: time.sleep(1), 5).start(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", owner, tmp_path / "work"], check=True)

    assert Work(tmp_path / "work", signing(tmp_path / "signed"), 5).finish() == "ended"
    assert (tmp_path / "signed").exists()


def test_no_more_forks_work_at_once_than_there_are_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    first, second = (Work(tmp_path / name, lambda: os.system("sleep 0.2"), 5) for name in "ab")

    first.start()
    assert first.state() == "running"
    second.start()
    assert first.state() == "ended"
    forks.wait_for_all()
    assert second.state() == "ended"
