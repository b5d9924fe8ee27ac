"""From POST to the finished job, beside a cold script that makes the same check.

python benchmarks/time_to_verdict.py
"""

import os
import secrets
import statistics
import subprocess
import sys
import time
from pathlib import Path

from lab import lab

from kvet import Client
from kvet_schemas.jobs import Job
from kvet_workers.sanitizer import tool as sanitizer

HERE = Path(__file__).parent
ONE_CASE = {"shapes": ["2x3x257"], "dtypes": ["bf16"]}
BACK_TO_BACK = 50
UNSEEN = HERE.parent / "tests/zoo/right/custom_ops.py"


def cold_script(runs: int, *tool: str, **env: str) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        command = [*tool, sys.executable, str(HERE / "cold_check.py")]
        subprocess.run(command, env=os.environ | env, check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - start)
    return min(times)  # the first run also fills its caches


def timed(client: Client, count: int = 1, **fields) -> tuple[float, Job]:
    start = time.perf_counter()
    ids = [client.submit(**fields).id for _ in range(count)]
    jobs = [client.job(job_id, wait=600) for job_id in ids]
    elapsed = time.perf_counter() - start
    assert all(job.verdict == "pass" for job in jobs), [job.reason or job.findings for job in jobs]
    return elapsed / count, jobs[-1]


def when_idle(client: Client, runs: int, pause_s: float, **fields) -> tuple[float, Job]:
    measured = []
    for _ in range(runs):
        time.sleep(pause_s)  # the lab replaces the processes that the last job used
        measured.append(timed(client, **fields))
    return statistics.median(seconds for seconds, _ in measured), measured[-1][1]


def unseen_kernel() -> dict:
    # A new name for each argument changes every kernel's source, and so its cache key.
    source = UNSEEN.read_text().replace("BLOCK", f"BLOCK_{secrets.token_hex(4)}")
    return {"files": {"kernel.py": source}, "entry": "kernel.py:rms_norm"}


def show(what: str, measured: tuple[float, Job], cold: float | None = None) -> None:
    seconds, job = measured
    beside = f"{cold:.2f} s | {cold / seconds:.1f}x" if cold else "|"
    print(f"| {what} | {seconds:.3f} s | {beside} |  {job.time_spent}", flush=True)


def main() -> None:
    with lab() as client:
        environment = timed(client, modes=["eager"], **ONE_CASE)[1].environment
        print(f"{environment.card}, {os.cpu_count()} cores, torch {environment.torch}")
        on_gpu = environment.device == "cuda"
        cold = cold_script(2) if on_gpu else cold_script(3, TRITON_INTERPRET="1")
        show("one eager case", when_idle(client, 5, 2, modes=["eager"], **ONE_CASE), cold)
        show("fifty of them, each", timed(client, BACK_TO_BACK, modes=["eager"], **ONE_CASE), cold)
        if program := on_gpu and sanitizer.find():
            cold = cold_script(1, *sanitizer.command(program, "memcheck"), **sanitizer.ENVIRONMENT)
            show("one memcheck case", when_idle(client, 1, 0, modes=["memcheck"], **ONE_CASE), cold)
        for suite in ("quick", "standard"):
            show(
                f"`{suite}`, never seen",
                when_idle(client, 1, 2, candidate=unseen_kernel(), suite=suite),
            )


if __name__ == "__main__":
    main()
