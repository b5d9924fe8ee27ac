"""Triton really compiles here, for a card that is not there and launches nothing."""

import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import compiler as triton_compiler

from kvet_schemas.cases import Case, complete
from kvet_schemas.ops import OpSpec
from kvet_workers.commands import Assignment, Rehearse, RunCheck
from kvet_workers.harness import checking, places
from kvet_workers.harness.candidate.subject import Subject
from kvet_workers.harness.compiler import rehearsal
from kvet_workers.harness.compiler.binaries import TooSlow
from kvet_workers.harness.hooks import autotuning
from kvet_workers.harness.hooks.observer import Observer
from kvet_workers.harness.hooks.patching import patched
from kvet_workers.harness.modes import eager
from kvet_workers.harness.trial import Trial
from kvet_workers.protocol import plain_case, plain_op
from tests.helpers import HEADER

pytestmark = pytest.mark.slow

SOURCE = """
def reference(x):
    return x + 0

{tuning}
@triton.jit
def kernel(X, Y, N, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    x = tl.load(X + cols, cols < N)
    tl.store(Y + cols, {value}, cols < N)

def candidate(x):
    y = torch.empty_like(x)
    kernel[(1,)](x, y, x.numel(), triton.next_power_of_2(x.numel()))
    return y

@triton.jit
def unrolling_kernel(X, Y, N: tl.constexpr):
    for start in tl.static_range(0, N, 32):
        cols = start + tl.arange(0, 32)
        tl.store(Y + cols, tl.load(X + cols, cols < N), cols < N)

def unrolling(x):
    y = torch.empty_like(x)
    unrolling_kernel[(1,)](x, y, x.numel())
    return y

def falls_back(x):
    try:
        return candidate(x)
    except Exception:
        return reference(x)
"""
TUNED = "@triton.autotune([triton.Config({}, num_warps=n) for n in (1, 2, 32)], ['N'])"


@pytest.fixture
def launched(monkeypatch, tmp_path):
    """The number of warps of each launch."""
    launches = []
    card = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_benchmarker=lambda: None,
        launcher_cls=lambda _, metadata: lambda *_: launches.append(metadata.num_warps),
        utils=SimpleNamespace(load_binary=lambda *_: (None, None, 0, 0, 1024)),
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", card)
    monkeypatch.setattr(triton_compiler, "max_shared_mem", lambda _: 2**17)
    monkeypatch.setattr("torch.cuda.synchronize", lambda: None)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    # There are no numbers to judge.
    monkeypatch.setattr(eager, "run", lambda trial: trial.run(observer=Observer()))
    return launches


@pytest.fixture
def trial_of(launched, tmp_path, request):
    def trial_of(
        width, tuning="", value="x", limit_s=60, mode="eager", most=None, entry="candidate", **rest
    ):
        file = f"compiled_{abs(hash((request.node.name, tuning, value)))}.py"
        (tmp_path / file).write_text(HEADER + SOURCE.format(tuning=tuning, value=value))
        op = OpSpec(inputs={"x": "N"}, reference=f"{file}:reference")
        case = plain_case(op, complete(op, Case(shape=[width], dtype="float32")))
        assignment = Assignment(
            plain_op(op), f"{file}:{entry}", case, "cpu", backward=False, **rest
        )
        subject = Subject(assignment, tmp_path)
        subject.load()
        return Trial(
            subject, RunCheck(mode, case, case, most_configurations=most, compile_limit_s=limit_s)
        )

    with places.in_authors_process(), patched(sys, path=list(sys.path)):
        yield trial_of


def binaries():
    return len(list(Path(triton.knobs.cache.dir).glob("*/*.cubin")))


def test_a_launch_waits_for_its_binary_and_says_so(trial_of, launched):
    trial, announced = trial_of(100), []

    checking.check(trial, "eager", announced.append)

    assert (trial.record.completed, launched) == (True, [4])
    assert announced == ["`kernel` with BLOCK=128 num_warps=4", None]


def test_an_error_of_the_compiler_is_still_the_kernel_s(trial_of):
    trial = trial_of(100, value="x + missing")

    checking.check(trial, "eager")

    [fault] = trial.record.faults
    assert (fault.kind, fault.severity) == ("exception", "error")
    assert "missing" in fault.message


@pytest.mark.parametrize("entry", ["candidate", "falls_back"])
def test_a_binary_past_the_limit_is_a_skip_a_warning_and_a_gap_in_coverage(
    trial_of, launched, entry
):
    trial = trial_of(2**19, value="tl.exp(x) / tl.sum(x)", limit_s=1, entry=entry)

    skipped = checking.check(trial, "eager")

    record, label = trial.record, "BLOCK=524288 num_warps=4"
    [fault] = record.faults
    [kernel] = record.launches.report(record.tuning, record.compiler.left_out, False)
    assert isinstance(skipped, TooSlow)
    assert (record.completed, launched) == (False, [])
    assert (fault.kind, fault.severity) == ("slow_compilation", "warning")
    assert f"{label} takes more than 1 s" in fault.message
    assert kernel["unjudged"] == [label]


def test_a_kernel_that_unrolls_a_great_size_gets_a_wide_one_s_limit(trial_of):
    small, great = (trial_of(width, limit_s=1, entry="unrolling") for width in (257, 65537))

    assert checking.check(small, "eager") is None
    assert "N=65537 num_warps=4 takes more than 1 s" in str(checking.check(great, "eager"))
    assert "`static_range`" in great.record.faults[0].hint


def test_with_no_time_to_compile_only_what_is_compiled_runs(trial_of, launched):
    checking.check(trial_of(100), "eager")
    known, new = trial_of(101, limit_s=0), trial_of(200, limit_s=0, entry="falls_back")

    assert checking.check(known, "eager") is None
    assert "is not compiled" in str(checking.check(new, "eager"))
    assert (new.record.completed, new.record.faults, binaries()) == (False, [], 1)


@pytest.mark.parametrize(
    ("width", "assigned", "warps", "avoided"),
    [
        (100, {}, {1, 2, 32}, 0),
        (100, {"most": 1}, {32}, 0),
        (100, {"most": 2}, {1, 32}, 0),
        (4096, {}, {2, 32}, 1),
        (4096, {"most": 2}, {2, 32}, 1),
        (4096, {"every_configuration": True}, {1, 2, 32}, 0),
        (2**17, {}, {32}, 2),
    ],
    ids=str,
)
def test_tuning_compiles_only_what_it_runs(trial_of, launched, width, assigned, warps, avoided):
    trial = trial_of(width, TUNED, **assigned)

    checking.check(trial, "eager")

    assert (trial.record.completed, trial.record.faults) == (True, [])
    assert (set(launched), binaries()) == (warps, len(warps))
    assert len(trial.record.compiler.left_out) == avoided


def test_a_lone_configuration_is_launched_no_more_often_once_it_is_compiled(trial_of, launched):
    tuning = TUNED.removesuffix(")") + ", {'early_config_prune': lambda all, *_, **__: all[:1]})"

    checking.check(trial_of(100, tuning), "eager")
    cold = len(launched)
    checking.check(trial_of(101, tuning), "eager")

    assert len(launched) == 2 * cold > 0


@pytest.mark.parametrize(
    ("mode", "most", "timed"), [("eager", 2, 2), ("eager", 1, 0), ("racecheck", 2, 0)]
)
def test_only_eager_times_configurations_and_only_if_it_has_a_choice(
    trial_of, launched, monkeypatch, mode, most, timed
):
    timings, brief = [], autotuning.Tuning.brief
    monkeypatch.setattr(autotuning.Tuning, "brief", lambda own, _, **k: brief(own, "cuda", **k))
    monkeypatch.setattr(autotuning, "_time_on_gpu", lambda call, **_: timings.append(call()) or [1])

    checking.check(trial_of(100, TUNED, mode=mode, most=most), "eager")

    assert (len(timings), len(set(launched))) == (timed, most)


def test_a_rehearsal_launches_nothing_and_leaves_nothing_to_wait_for(trial_of, launched):
    trial, announced = trial_of(100, TUNED, most=2), []

    for check in (trial.check, replace(trial.check, mode="bounds"), None):
        rehearsal.rehearse(trial.subject, Rehearse(check))
    assert (launched, binaries()) == ([], 3)  # the number of warps changes no address

    checking.check(trial, "eager", announced.append)
    assert (set(launched), binaries(), announced) == ({1, 32}, 3, [])
