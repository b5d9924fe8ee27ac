"""A job's memory, processes and disk are bounded, and so are the compile caches."""

import os
import time

import pytest

from kvet import Client
from kvet.embedded import EmbeddedLab
from kvet_service.settings import ServiceSettings
from kvet_workers.isolation import caches
from tests.helpers import errors, told, written
from tests.isolation.deeds import MIB, NAP, ONE, SANDBOXES, doing, sleepers
from tests.processes import TOKEN, wait_for

# A process with a CUDA context starts out with more of both.
MEMORY_MIB, PROCESSES = {"cpu": 768, "cuda": 8192}, {"cpu": 20, "cuda": 100}


@pytest.fixture(scope="module", params=[*SANDBOXES, pytest.param("cuda", marks=pytest.mark.gpu)])
def tight_lab(request, own_folders, tmp_path_factory):
    """A lab with small limits, the folder of its caches, and its device."""
    device, sandbox = ("cuda", "preferred") if request.param == "cuda" else ("cpu", request.param)
    folder = tmp_path_factory.mktemp("tight")
    settings = ServiceSettings(token=TOKEN, only_worker=f"tight-{request.param}", data_dir=folder)
    with EmbeddedLab(settings) as lab:
        lab.work(
            device, worker_name=settings.only_worker, sandbox=sandbox, processes=1, spares=1,
            slots=1, cache_dir=folder / "cache", cache_bytes=8 * MIB, scratch_bytes=32 * MIB,
            job_disk_bytes=32 * MIB, job_memory_bytes=MEMORY_MIB[device] * MIB,
            job_processes=PROCESSES[device],
        )  # fmt: skip
        with Client(*lab.serve()) as client:
            yield client, folder / "cache" / "compiled", device


@pytest.mark.parametrize(
    ("deed", "words"),
    [
        ("held = b'x' * MUCH * MIB", "bytes of memory"),
        (f"[subprocess.Popen(['sleep', '{NAP}']) for _ in range(MANY)]", "processes"),
        (f"os.system('for _ in $(seq MANY); do (setsid sleep {NAP} &); done')", "processes"),
        ("[Thread(target=time.sleep, args=[10]).start() for _ in range(MANY)]", "and threads"),
    ],
    ids=["memory", "children", "orphans", "threads"],
)
def test_a_greedy_case_fails_alone(tight_lab, deed, words):
    lab, _, device = tight_lab
    deed = deed.replace("MANY", str(2 * PROCESSES[device]))
    deed = deed.replace("MUCH", str(MEMORY_MIB[device] + 256))

    job = lab.check(doing(deed), **ONE | {"shapes": ["2x2", "3x4"]})

    assert [check.outcome for check in job.checks] == ["failed", "passed"], told(job)
    assert words in errors(job)[0].message
    wait_for(lambda: not sleepers(), 10)
    assert lab.check(**ONE).verdict == "pass"


def test_a_large_case_whose_reference_passes_the_limit_blames_nobody(tight_lab):
    lab, _, device = tight_lab
    source = f"""
    import time

    def greedy(x):
        if x.dtype == torch.float64:
            held = b"x" * {(MEMORY_MIB[device] + 256) * MIB}
            time.sleep(10)
        return x + x

    def twice(x):
        return 2 * x
    """
    op = {"inputs": {"x": "N"}, "reference": "kernel.py:greedy"}

    job = lab.check(written(source, "twice"), op=op, **ONE | {"shapes": [[2**22 + 1]]})

    assert (job.verdict, job.findings) == ("incomplete", []), told(job)
    assert "bytes of memory" in job.checks[0].reason


@pytest.mark.parametrize("folder", ["cache", "Path.home()"])
def test_a_job_that_fills_the_disk_fails_and_leaves_nothing(tight_lab, folder):
    lab, compiled, _ = tight_lab
    deed = f"[({folder} / f'junk{{n}}').write_bytes(bytes(MIB)) for n in range(64)]"

    job = lab.check(doing(deed), **ONE | {"shapes": ["2x2"]})

    assert job.verdict == "fail", told(job)
    on_tmpfs = job.environment.sandbox and folder != "cache"
    assert ("No space left" if on_tmpfs else "bytes on disk") in errors(job)[0].message
    assert lab.check(**ONE).verdict == "pass"
    assert not list(compiled.rglob("junk*"))


def test_an_untrusted_job_neither_reads_nor_writes_a_kept_cache(tight_lab):
    lab, compiled, _ = tight_lab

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
    lab, compiled, _ = tight_lab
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
