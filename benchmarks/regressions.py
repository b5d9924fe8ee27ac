"""How often `bench` reports a regression: for a kernel against itself, and for one 5% slower.

python benchmarks/regressions.py [RUNS_AGAINST_ITSELF RUNS_SLOWER]
"""

import statistics
import sys

from lab import lab

from kvet_schemas.jobs import Job

# The kernel is bound by memory, so doing a twentieth of its rows again costs about 5% more.
SOURCE = """
import torch
import triton
import triton.language as tl

@triton.jit
def kernel(X, W, Y, M, eps, N: tl.constexpr):
    at = tl.program_id(0) % M * N + tl.arange(0, N)
    x = tl.load(X + at).to(tl.float32)
    tl.store(Y + at, x * tl.rsqrt(tl.sum(x * x) / N + eps) * tl.load(W + tl.arange(0, N)))

def rms_norm(x, weight, eps, again):
    y = torch.empty_like(x)
    kernel[(int(len(x) * (1 + again)),)](x, weight, y, len(x), eps, len(weight))
    return y
"""
JOB = {
    "shapes": ["16384x4096"],
    "dtypes": ["bf16"],
    "modes": ["bench"],
    "intent": {"backward": False},
}


def kernel(again: float) -> dict:
    return {"files": {"kernel.py": SOURCE}, "entry": "kernel.py:rms_norm", "args": {"again": again}}


def slowdown(job: Job) -> float:
    medians = {timing.subject: timing.median_us for timing in job.checks[0].timings}
    return medians["candidate"] / medians["baseline"] - 1


def main() -> None:
    counts = [int(count) for count in sys.argv[1:]] or [100, 20]
    with lab() as client:
        for again, runs in zip((0, 0.05), counts, strict=True):
            jobs = [client.check(kernel(again), baseline=kernel(0), **JOB) for _ in range(runs)]
            found = sum(any(f.kind == "regression" for f in job.findings) for job in jobs)
            measured = sorted(map(slowdown, jobs))
            least, median, most = measured[0], statistics.median(measured), measured[-1]
            print(f"{jobs[0].environment.card}, {again:.0%} more work")
            print(f"  a regression in {found} of {runs} runs")
            print(f"  measured {least:.2%} to {most:.2%}, median {median:.2%}", flush=True)


if __name__ == "__main__":
    main()
