"""From POST to the finished job on a running lab, with nothing of the kernel compiled before.

python benchmarks/time_to_verdict.py one-case rmsnorm quick standard peer

`quick` and `standard` run the survey's kernels. `peer` needs --liger.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lab import cold_lab

from kvet import Client
from kvet_schemas.jobs import Check, Job
from kvet_workers.sanitizer import tool as sanitizer

HERE = Path(__file__).parent
sys.path.append(str(HERE / "libraries"))

import expectations  # noqa: E402
import survey  # noqa: E402

PARTS = ("one-case", "rmsnorm", "quick", "standard", "peer")
ONE_CASE = {"shapes": ["2x3x257"], "dtypes": ["bf16"]}
BACK_TO_BACK = 50
PAUSE_S = 2  # in which the lab replaces the processes that the last job used
EDIT_S = 6  # between a verdict and the edited kernel's job
PEER_OP = "rms_norm"


@dataclass
class Timed:
    job: Job
    seconds: float
    first_finding_s: float | None

    def __str__(self) -> str:
        ran = sum(check.outcome != "skipped" for check in self.job.checks)
        first = f"{self.first_finding_s:.1f} s" if self.first_finding_s else ""
        checks = f"{ran} of {len(self.job.checks)}"
        return f"{self.job.verdict} | {first} | {self.seconds:.2f} s | {checks}"


@dataclass
class Stopwatch:
    client: Client
    forget: Callable[[], None]
    folder: Path | None  # for each job as JSON

    def time(self, what: str, *request, cold: bool = True, **fields) -> Timed:
        time.sleep(PAUSE_S if cold else EDIT_S)
        if cold:
            self.forget()
        start, first = time.perf_counter(), None
        job_id = self.client.submit(*request, **fields).id
        for event in self.client.follow(job_id):
            if not first and isinstance(event, Check) and event.outcome == "failed":
                first = time.perf_counter() - start
        seconds = time.perf_counter() - start
        timed = Timed(self.client.job(job_id), seconds, first)
        print(f"| {what} | {timed} |  {timed.job.time_spent}", flush=True)
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / f"{what}.json").write_text(timed.job.model_dump_json())
        return timed


def cold_script(runs: int, *tool: str, **env: str) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        command = [*tool, sys.executable, str(HERE / "cold_check.py")]
        subprocess.run(command, env=os.environ | env, check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - start)
    return min(times)  # the first run also fills its caches


def one_case(client: Client, on_gpu: bool) -> None:
    def each(mode: str, count: int = 1) -> float:
        time.sleep(PAUSE_S)
        start = time.perf_counter()
        ids = [client.submit(modes=[mode], **ONE_CASE).id for _ in range(count)]
        assert all(client.job(job_id, wait=600).verdict == "pass" for job_id in ids)
        return (time.perf_counter() - start) / count

    def show(what: str, seconds: float, script: float) -> None:
        print(f"| {what} | {seconds:.3f} s | {script:.2f} s | {script / seconds:.1f}x |")

    script = cold_script(2) if on_gpu else cold_script(3, TRITON_INTERPRET="1")
    show("one eager case", statistics.median(each("eager") for _ in range(5)), script)
    show("fifty of them, each", each("eager", BACK_TO_BACK), script)
    if program := on_gpu and sanitizer.find():
        script = cold_script(1, *sanitizer.command(program, "memcheck"), **sanitizer.ENVIRONMENT)
        show("one memcheck case", each("memcheck"), script)


def one_block_kernels(watch: Stopwatch) -> None:
    def edited(source: str, old: str, new: str) -> str:
        assert old in source, old
        return source.replace(old, new)

    def check(what: str, source: str, verdict: str, cold: bool = True) -> None:
        candidate = {"files": {"kernel.py": source}, "entry": "kernel.py:rms_norm"}
        job = watch.time(what, cold=cold, candidate=candidate, suite="standard").job
        assert job.verdict == verdict, job.reason or job.findings

    right = (HERE / "one_block.py").read_text()
    faulty = edited(right, "row_stride = N", "row_stride = x.stride(0)")
    check("a batch's stride, tuned", faulty, "fail")
    fixed = edited(edited(right, "@tuned\n", ""), "power_of_2(N)", "power_of_2(N), num_warps=8")
    check("right, 8 warps", fixed, "pass")
    check("right, tuned", right, "pass")
    again = edited(right, "row_stride = N", "row_stride = x.shape[-1]")
    check("the same, after an edit of its launcher", again, "pass", cold=False)


def library_kernels(watch: Stopwatch, suite: str, given: argparse.Namespace) -> None:
    kernels, faults, times = survey.kernels(), expectations.confirmed_faults(), {}
    random.Random(0).shuffle(kernels)  # so that any stretch of them is a fair sample
    for kernel in kernels[given.start : given.stop]:
        timed = watch.time(
            f"{kernel} {suite}", kernel.request(suite=suite, timeout_s=given.timeout)
        )
        times[str(kernel)] = timed.seconds
        is_late = timed.seconds >= given.timeout
        if why := expectations.surprise(timed.job, faults.get(str(kernel), []), is_late):
            print(f"{kernel} is not as expected: {why}", flush=True)
    median, slowest = statistics.median(times.values()), max(times, key=times.get)
    print(f"`{suite}`: median {median:.1f} s; {slowest} takes {times[slowest]:.1f} s")


def beside_own_tests(watch: Stopwatch, source: Path) -> None:
    timed = watch.time(
        f"liger.{PEER_OP}", survey.Kernel("liger", PEER_OP).request(suite="standard")
    )
    print(dict(Counter(check.mode for check in timed.job.checks if check.outcome != "skipped")))
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "pytest", "-q", f"test/transformers/test_{PEER_OP}.py"]
        env = os.environ | {"TRITON_CACHE_DIR": cache, "TORCHINDUCTOR_CACHE_DIR": cache}
        start = time.perf_counter()
        done = subprocess.run(command, cwd=source, env=env, capture_output=True, text=True)
    print(f"| its own tests | {time.perf_counter() - start:.1f} s | {done.stdout.splitlines()[-1]}")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("parts", nargs="+", choices=PARTS)
    add("--start", type=int, help="with --stop, a stretch of the survey's shuffled kernels")
    add("--stop", type=int)
    add("--timeout", type=float, default=600, metavar="SECONDS", help="for each of them")
    add("--site", type=Path, metavar="DIR", help="holds the libraries, so that none is installed")
    add("--liger", type=Path, metavar="DIR", help="Liger-Kernel's unpacked source distribution")
    add("--json", type=Path, metavar="DIR", help="gets each job whole, as it ends")
    given = parser.parse_args()
    if "peer" in given.parts and not given.liger:
        parser.error("`peer` needs --liger")
    return given


def main() -> None:
    given = arguments()
    os.environ["PYTHONPATH"] = survey.python_path(given.site or survey.installed_site())
    with cold_lab() as (client, forget):
        watch = Stopwatch(client, forget, given.json)
        environment = client.check(modes=["eager"], **ONE_CASE).environment
        print(f"{environment.card}, {os.cpu_count()} cores, torch {environment.torch}")
        print("| job | verdict | first finding | time | checks that ran |")
        for part in given.parts:
            if part == "one-case":
                one_case(client, environment.device == "cuda")
            elif part == "rmsnorm":
                one_block_kernels(watch)
            elif part == "peer":
                beside_own_tests(watch, given.liger)
            else:
                library_kernels(watch, part, given)


if __name__ == "__main__":
    main()
