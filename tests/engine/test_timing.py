import random

import pytest

from kvet_schemas.requests import JobRequest
from kvet_workers.engine import timing
from kvet_workers.protocol import Samples
from tests.helpers import stored, told, written

CASE = {"shapes": ["4x8"], "dtypes": ["fp32"], "modes": ["bench"]}


def test_the_interval_is_the_textbook_one():
    assert timing.median_interval(range(1, 16)) == (4, 12)
    assert timing.median_interval(range(1, 101)) == (40, 61)
    assert timing.median_interval([7]) == (7, 7)


@pytest.mark.parametrize(
    ("slowdown", "noise", "found"), [(1.05, 0.01, True), (1.02, 0.001, False), (1.05, 0.5, False)]
)
def test_a_regression_must_pass_both_the_threshold_and_the_noise(slowdown, noise, found):
    jitter = random.Random(0)
    base = [100 * jitter.lognormvariate(0, noise) for _ in range(60)]
    rounds = [
        Samples(subject=subject, phase="forward", clock="graph", bytes=1, us=[t * by for t in base])
        for subject, by in (("baseline", 1), ("candidate", slowdown))
    ]

    findings = timing.regressions(JobRequest(), timing.timings(rounds))

    assert [(f.kind, f.severity) for f in findings] == [("regression", "warning")] * found


@pytest.mark.gpu
def test_a_baseline_with_the_same_op_names_is_timed_in_the_same_check(gpu_lab):
    candidate = stored("tests/zoo/right/custom_ops.py:rms_norm")

    job = gpu_lab.check(candidate, baseline=candidate, **CASE)

    timed = {(t.subject, t.phase, t.clock) for t in job.checks[0].timings}
    subjects, phases = ("candidate", "baseline", "reference"), ("forward", "backward")
    assert timed == {(subject, phase, "graph") for subject in subjects for phase in phases}, told(
        job
    )


def test_a_timing_from_the_interpreter_is_never_compared(cpu_lab):
    job = cpu_lab.check(
        baseline={"entry": "kvet_kernels:rms_norm"}, fail_on_regression=True, **CASE
    )

    assert {t.subject for t in job.checks[0].timings} == {"candidate"}
    assert job.verdict == "incomplete"
    assert "it ran in the interpreter" in job.reason


def test_a_slower_kernel_fails_though_its_suite_has_no_bench(cpu_lab):
    slow = written("import time\ndef f(x): time.sleep(0.005); return x.softmax(-1)", "f")
    baseline = written("def f(x): return x.softmax(-1)", "f")

    job = cpu_lab.check(
        slow, op="softmax", baseline=baseline, fail_on_regression=True, suite="quick", dtypes="fp32"
    )

    assert "forward" in [f.argument for f in job.findings if f.kind == "regression"], told(job)
    assert job.verdict == "fail"
