import random

import pytest

from kvet_schemas.reports import costs
from kvet_schemas.requests import JobRequest
from kvet_workers.engine import timing
from kvet_workers.protocol import Samples
from tests.helpers import stored, told, written
from tests.pages.visiting import LAUNCH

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


def on_a_card(us, operations=0, launches=(), host_us=None):
    """That copies 1,000 bytes and multiplies 100,000 times in a microsecond. The op has 10,000."""
    common = {"phase": "forward", "clock": "graph", "bytes": 10_000}
    own = {"us": [us], "operations": operations, "launches": launches, "host_us": host_us}
    [measured] = timing.timings(
        [
            Samples(subject="limit", us=[10], **common),
            Samples(subject="product", us=[1], operations=100_000, **common),
            Samples(subject="candidate", **own, **common),
        ]
    )
    return measured


@pytest.mark.parametrize(
    ("us", "operations", "share", "words"),
    [
        (11, 0, 10 / 11, "Memory limits it: it moves its bytes at 91%"),
        (11, 500_000, 10 / 11, "Memory limits it"),
        (100, 9_000_000, 0.9, "Arithmetic limits it: it multiplies at 90%"),
        (100, 5_000_000, 0.5, None),
        (100, 18_000_000, None, "it does less than the reference"),
        (2, 0, None, "it does less than the reference"),
    ],
)
def test_a_call_is_judged_by_the_nearer_limit(us, operations, share, words):
    measured = on_a_card(us, operations)

    assert measured.share == measured.share_of_roofline == pytest.approx(share)
    assert words in measured.limited_by if words else measured.limited_by is None


@pytest.mark.parametrize(
    ("launch", "more", "words"),
    [
        ({}, {}, None),
        ({"share": 0.4}, {}, "60% of its time outside its Triton kernels"),
        ({"programs": 8}, {}, "its 8 programs leave most"),
        ({"spills": 40}, {}, "spills 40 registers"),
        ({"occupancy": 0.06}, {}, "occupancy of 6%"),
        ({"occupancy": 0.06}, {"operations": 2_000_000}, None),
        ({}, {"host_us": 90}, "the host limits it"),
    ],
)
def test_a_slow_call_gets_a_cause_only_where_a_figure_shows_one(launch, more, words):
    said = on_a_card(40, launches=[LAUNCH | {"spills": 0} | launch], **more).limited_by

    assert words in said if words else said is None


def test_launches_that_are_not_listed_still_count_as_the_kernels_own():
    measured = on_a_card(40, launches=[LAUNCH | {"share": 0.02}] * 50)

    assert len(measured.launches) == timing.MOST_LAUNCHES
    assert measured.limited_by is None


@pytest.mark.gpu
def test_bench_says_what_our_op_s_launches_hold(gpu_lab):
    job = gpu_lab.check(shapes=["16384x4096"], dtypes=["bf16"], modes=["bench"])

    forward, backward = costs.own(job.checks[0].timings)
    assert [each.name for each in backward.launches] == ["backward_kernel", "column_sum_kernel"]
    [launch] = forward.launches
    assert (launch.programs, launch.spills, forward.tflop_per_s) == (16384, 0, None)
    assert launch.registers >= 64  # a thread holds that many elements
    assert 0 < launch.occupancy <= 65536 / launch.registers / 2048


@pytest.mark.gpu
def test_a_product_is_judged_by_its_arithmetic(gpu_lab):
    candidate = written("def f(a, b): return a @ b", "f")

    job = gpu_lab.check(candidate, op="matmul", suite="quick", modes=["bench"])

    for measured in costs.own(job.checks[0].timings):
        products = 1 if measured.phase == "forward" else 2
        counted = measured.tflop_per_s * measured.median_us * 1e6
        assert counted == pytest.approx(products * 2 * 4096**3)
    assert job.verdict == "pass", told(job)
