import pytest

from kvet_workers.commands import Rehearse
from kvet_workers.engine import stages
from kvet_workers.isolation.job_process import JobProcess
from tests.helpers import told, written

KEEPS_A_TABLE = """
import functools

@triton.jit
def fill(X):
    tl.store(X, 1.0)

@functools.cache
def one(device):
    fill[(1,)](table := torch.empty((), device=device))
    return table

def rms_norm(x, weight, eps):
    return right(x, weight, eps) * one(x.device)
"""

ONE_BLOCK = """
@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    at, inside = tl.program_id(0).to(tl.int64) * N + tl.arange(0, BLOCK), tl.arange(0, BLOCK) < N
    x = tl.load(X + at, inside, other=-float("inf")).to(tl.float32)
    powers = tl.exp(x - tl.max(x))
    tl.store(Y + at, powers / tl.sum(powers), inside)

def softmax(x):
    x, y, n = x.contiguous(), x.new_empty(x.shape), x.shape[-1]
    if x.numel():
        kernel[(x.numel() // n,)](x, y, n, triton.next_power_of_2(n), num_warps=1)
    return y
"""


def test_what_a_candidate_keeps_from_a_rehearsal_reaches_no_check(cpu_lab, monkeypatch):
    ask, rehearsed = JobProcess.ask, []

    def noting(process, command, stop):
        reply = ask(process, command, stop)
        rehearsed.extend([reply.error] if isinstance(command, Rehearse) else [])
        return reply

    def rehearsing_first(runner, run_all=stages.run_all):
        runner.candidate.rehearse(Rehearse(runner.command(runner.tasks[0])), lambda: False)
        run_all(runner)

    monkeypatch.setattr(JobProcess, "ask", noting)
    monkeypatch.setattr(stages, "run_all", rehearsing_first)

    job = cpu_lab.check(written(KEEPS_A_TABLE), shapes=["2x8"], dtypes=["fp32"], modes=["eager"])

    assert (rehearsed, job.verdict) == ([None], "pass"), told(job)


@pytest.mark.gpu
def test_a_right_kernel_passes_without_the_block_that_takes_minutes_to_compile(gpu_lab):
    fields = {"op": "softmax", "suite": "standard", "modes": ["bounds", "eager"]}

    job = gpu_lab.check(written(ONE_BLOCK, "softmax"), **fields)

    assert job.verdict == "pass", told(job)
    assert [finding.kind for finding in job.findings] == ["slow_compilation"]
    assert "BLOCK=131072 num_warps=1" in job.coverage[0].unjudged
