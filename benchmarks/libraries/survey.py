"""Checks public libraries' kernels, and prints each one's verdict and time.

python benchmarks/libraries/survey.py [PATTERN]... [--suite quick] [--jobs 4]

It exits with 1 if a job is not as expected.toml says.
"""

import argparse
import os
import sys
import tomllib
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue

from expectations import SUITES, confirmed_faults, errors, surprise
from installing import installed_site

from kvet import Client
from kvet.embedded import PrivateLab
from kvet.project import CheckOptions, request_for
from kvet_schemas.jobs import Job
from kvet_schemas.requests import JobRequest

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Kernel:
    library: str
    name: str

    def __str__(self) -> str:
        return f"{self.library}.{self.name}"

    def request(self, **fields) -> JobRequest:
        config = HERE / "specs" / f"{self.library}.toml"
        return request_for(CheckOptions(self.name, config=config, fields=fields))


def kernels() -> list[Kernel]:
    specs = sorted((HERE / "specs").glob("*.toml"))
    return [
        Kernel(spec.stem, name)
        for spec in specs
        for name in tomllib.loads(spec.read_text())["kernels"]
    ]


def python_path(site: Path) -> str:
    """A job's processes inherit PYTHONPATH from their worker."""
    return os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(site.absolute())]))


def run_all(requests: dict[Kernel, JobRequest], labs: int) -> Iterator[tuple[Kernel, Job]]:
    """Each job as it ends. A lab runs one job at a time, so there are several."""
    idle: SimpleQueue[Client] = SimpleQueue()

    def run(request: JobRequest) -> Job:
        client = idle.get()
        try:
            return client.wait(client.submit(request).id)
        finally:
            idle.put(client)

    with ExitStack() as stack:
        for _ in range(labs):
            lab = stack.enter_context(PrivateLab())  # no other has the libraries on its path
            lab.start_worker(next(iter(requests.values())))
            idle.put(stack.enter_context(Client(*lab.serve())))
        pool = ThreadPoolExecutor(labs)
        stack.callback(pool.shutdown, cancel_futures=True)
        futures = {pool.submit(run, request): kernel for kernel, request in requests.items()}
        for future in as_completed(futures):
            yield futures[future], future.result()


def seconds(job: Job) -> float:
    return (job.finished_at - (job.started_at or job.created_at)).total_seconds()


def cause(job: Job) -> str:
    """The first error's kind and line, or else the verdict's reason."""
    if not (found := errors(job)):
        return (job.reason or "").partition("\n")[0]
    if found[0].kind == "bad_candidate":
        return found[0].message.partition("\n")[0]
    place = found[0].location
    where = f" at {place.file}:{place.line}" if place else ""
    return found[0].kind + where + (f", and {len(found) - 1} more" if found[1:] else "")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("patterns", nargs="*", metavar="PATTERN", help="part of a name, such as fla.chunk")
    add("--suite", choices=SUITES, default="quick")
    add("--mode", action="append", default=[], help="in place of the suite's; may be repeated")
    add("--seed", type=int, default=0)
    add("--device", choices=["cuda", "cpu"], help="by default a GPU, if there is one")
    add("--timeout", type=float, default=600, metavar="SECONDS", help="for each kernel")
    add("--jobs", type=int, default=1, help="kernels that run side by side")
    add("--site", type=Path, metavar="DIR", help="holds the libraries, so that none is installed")
    add("--json", type=Path, metavar="DIR", help="gets each job whole, as it ends")
    given = parser.parse_args()
    for pattern in given.patterns:
        if not any(pattern in str(kernel) for kernel in kernels()):
            parser.error(f"no kernel's name holds {pattern!r}")
    if given.jobs < 1 or given.timeout <= 0:
        parser.error("--jobs and --timeout must be positive")
    if given.site and not given.site.is_dir():
        parser.error(f"{given.site} is not a folder")
    return given


def main() -> int:
    given = arguments()
    fields = {"suite": given.suite, "device": given.device, "timeout_s": given.timeout}
    fields |= {"modes": given.mode, "seed": given.seed}
    chosen = [k for k in kernels() if any(part in str(k) for part in given.patterns or [""])]
    requests = {kernel: kernel.request(**fields) for kernel in chosen}
    labs = min(given.jobs, len(chosen))
    os.environ["PYTHONPATH"] = python_path(given.site or installed_site())
    os.environ.setdefault("KVET_PROCESSES", str(max(1, os.cpu_count() // labs)))

    faults, verdicts, late, surprises = confirmed_faults(), Counter(), [], []
    for kernel, job in run_all(requests, labs):
        row = f"{kernel.library:8} {kernel.name:27} {job.verdict:10} {seconds(job):5.0f} s"
        print(f"{row}  {cause(job)}".rstrip(), flush=True)
        if given.json:
            given.json.mkdir(parents=True, exist_ok=True)
            (given.json / f"{kernel}.json").write_text(job.model_dump_json())
        verdicts[job.verdict] += 1
        if ran_out := seconds(job) >= given.timeout:
            late.append(str(kernel))
        if why := surprise(job, faults.get(str(kernel), []), ran_out):
            surprises.append(f"{kernel} is not as expected: {why}")

    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    if late:
        print(f"Out of time: {', '.join(sorted(late))}")
    for line in sorted(surprises):
        print(line)
    return int(bool(surprises))


if __name__ == "__main__":
    sys.exit(main())
