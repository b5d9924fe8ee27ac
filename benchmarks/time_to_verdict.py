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
from kvet_schemas.jobs import Check, Job
from kvet_workers.sanitizer import tool as sanitizer

HERE = Path(__file__).parent
ONE_CASE = {"shapes": ["2x3x257"], "dtypes": ["bf16"]}
BACK_TO_BACK = 50
UNSEEN = HERE.parent / "tests/zoo/right/custom_ops.py"
ONE_BLOCK = HERE / "one_block.py"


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


def unseen(source: str) -> str:
    # A new name for an argument changes every kernel's source, and so its cache key.
    return source.replace("BLOCK", f"BLOCK_{secrets.token_hex(4)}")


def candidate_of(source: str) -> dict:
    return {"files": {"kernel.py": source}, "entry": "kernel.py:rms_norm"}


def edited(source: str, old: str, new: str) -> str:
    assert old in source, old
    return source.replace(old, new)


def follow(client: Client, what: str, source: str, verdict: str) -> None:
    time.sleep(2)
    start, found = time.perf_counter(), ""
    job_id = client.submit(candidate=candidate_of(source), suite="standard").id
    for event in client.follow(job_id):
        if not found and isinstance(event, Check) and event.outcome == "failed":
            found = f"{time.perf_counter() - start:.1f} s"
    seconds, job = time.perf_counter() - start, client.job(job_id)
    assert job.verdict == verdict, job.reason or job.findings
    ran = sum(check.outcome != "skipped" for check in job.checks)
    cells = [what, found, f"{seconds:.1f} s", f"{ran} of {len(job.checks)}"]
    print(f"| {' | '.join(cells)} |  {job.time_spent}", flush=True)


def one_block_kernels(client: Client) -> None:
    print("| `standard`, never seen | first finding | verdict | checks that ran |")
    right = ONE_BLOCK.read_text()
    faulty = edited(right, "row_stride = N", "row_stride = x.stride(0)")
    follow(client, "a batch's stride, tuned", unseen(faulty), "fail")
    fixed = edited(edited(right, "@tuned\n", ""), "power_of_2(N)", "power_of_2(N), num_warps=8")
    follow(client, "right, 8 warps", unseen(fixed), "pass")
    follow(client, "right, tuned", seen := unseen(right), "pass")
    again = edited(seen, "row_stride = N", "row_stride = x.shape[-1]")
    follow(client, "the same, after an edit of its launcher", again, "pass")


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
            candidate = candidate_of(unseen(UNSEEN.read_text()))
            show(
                f"`{suite}`, never seen", when_idle(client, 1, 2, candidate=candidate, suite=suite)
            )
        one_block_kernels(client)


if __name__ == "__main__":
    main()
