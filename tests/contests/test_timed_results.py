"""A time counts only if what was timed is right, and a card could have done it so soon.

The card's events, graphs and figures have stand-ins here, so this shows the logic alone.
"""

import time
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from kvet.testing import assert_ok
from kvet_schemas.requests import JobRequest
from kvet_workers.engine.runner import Runner
from kvet_workers.harness.costs import least_time
from kvet_workers.harness.faults import Fault
from kvet_workers.harness.modes import bench, scoring, timed_results
from kvet_workers.harness.modes.graphs import Graphs
from kvet_workers.in_process import LocalExecutor
from tests.contests.entries import PROBLEM, entered
from tests.here import failure

SMALL = {"op": "softmax", "shapes": ["4x32"], "dtypes": ["float32"], "modes": ["bench"]}
SLOW_CARD = (0, 1e-9)  # no cache, and a byte a second


class Event:
    def __init__(self, enable_timing):
        pass

    def record(self):
        self.at = time.perf_counter()

    def elapsed_time(self, end):
        return (end.at - self.at) * 1e3


def tiring(after):
    """Right in its first calls, and then it hands back the last of those results."""
    made = []

    def softmax(x):
        made.append(x.detach().softmax(-1) if len(made) < after else made[-1].clone())
        return made[-1]

    return softmax


def test_only_new_bytes_must_be_written():
    x, kept = torch.zeros(100), torch.zeros(50)
    fresh, row = torch.zeros(10, 10), torch.zeros(10).expand(1000, 10)
    calls = [([x], [kept]), ([x], [kept, x[:40], fresh, fresh.t(), row])]

    assert least_time.new_bytes(calls) == 4 * (100 + 10)


@pytest.mark.parametrize(("us", "at_once", "is_possible"), [(9, 1, 1), (7, 1, 0), (9, 4, 0)])
def test_a_time_is_held_to_the_peak_beyond_the_cache(monkeypatch, us, at_once, is_possible):
    monkeypatch.setattr(least_time, "card_of", lambda device: (30_000, 1.0))

    with nullcontext() if is_possible else pytest.raises(Fault, match="is impossible"):
        least_time.require_possible("cuda", [us], 40_000, at_once)


def test_bench_fails_a_kernel_that_stops_working():
    assert "after its timed calls, on new values" in failure(tiring(1), device="cpu", **SMALL)


def test_bench_fails_a_kernel_whose_timed_calls_are_wrong():
    calls = []

    def softmax(x):
        calls.append(x.detach().softmax(-1))
        return calls[-1] * (len(calls) == 1)

    assert "in its last timed call" in failure(softmax, device="cpu", **SMALL)


def test_bench_refuses_an_impossible_time(monkeypatch):
    monkeypatch.setattr(least_time, "card_of", lambda device: SLOW_CARD)

    report = failure(lambda x: x.softmax(-1), device="cpu", **SMALL)

    assert "cheating" in report
    assert "512 bytes of results" in report


@pytest.mark.parametrize("replayed", [3, 1])
def test_each_call_of_a_timed_graph_is_judged_on_new_values(monkeypatch, replayed):
    def timers(trial):
        trial.differentiates = False
        first, *runs = (trial.run(variant=variant) for variant in range(4))

        def replay():
            for run in runs[:replayed]:
                next(iter(run.results.values())).copy_(run.given["x"].softmax(-1))

        graphs = Graphs.__new__(Graphs)
        graphs.forward, graphs.backward = SimpleNamespace(replay=replay), None
        timed_results.vouch_for_graphs(trial, graphs, runs, first, [1.0])

    monkeypatch.setattr(bench, "run", timers)

    with nullcontext() if replayed == 3 else pytest.raises(AssertionError, match="was timed"):
        assert_ok(lambda x: x.softmax(-1), device="cpu", **SMALL)


@pytest.fixture
def timed_scores(monkeypatch):
    ask = Runner.ask

    def timing(runner, task, command):
        return ask(runner, task, replace(command, scoring=command.scoring and "timed"))

    monkeypatch.setattr(Runner, "ask", timing)


@pytest.fixture
def scored(monkeypatch, tmp_path, timed_scores):
    """A problem's job in this process, whose score is timed as if on a card."""
    card = SimpleNamespace(
        Event=Event,
        synchronize=lambda: None,
        get_device_properties=lambda: SimpleNamespace(L2_cache_size=1),
    )
    stand_in = SimpleNamespace(
        cuda=card, no_grad=torch.no_grad, zeros=lambda n, device: torch.ones(n)
    )
    monkeypatch.setattr(scoring, "torch", stand_in)

    def check(forward):
        model = type("ModelNew", (torch.nn.Module,), {"forward": staticmethod(forward)})
        monkeypatch.setitem(globals(), "ModelNew", model)
        request = JobRequest(
            candidate={"entry": f"{__name__}:ModelNew"},
            problem={"files": {f"{tmp_path.name}.py": PROBLEM}, "file": f"{tmp_path.name}.py"},
            suite="quick",
            modes=["eager"],
        )
        findings, ending = LocalExecutor("cpu", tmp_path, {}).run(request)
        return [(found.kind, found.mode) for found in findings], ending.score

    return check


def test_a_right_solution_s_score_is_timed(scored):
    findings, score = scored(lambda x: x.relu() * 3.1)

    assert (findings, score.passed, score.cases[0].times.calls >= 3) == ([], True, True)


def test_a_score_s_timed_calls_are_judged(scored):
    latest = []

    def replaying(x):  # only timed calls get one tensor several times in a row
        latest[:] = [*latest[-2:], (x, x.relu() * 3.1)]
        if len(latest) == 3 and all(given is x for given, _ in latest):
            latest[-1] = latest[0]
        return latest[-1][1].clone()

    found, score = scored(replaying)

    assert (found, score.passed, score.speedup) == ([("wrong_output", "bench")], False, None)


def test_a_score_s_impossible_time_fails_the_job(scored, monkeypatch):
    monkeypatch.setattr(least_time, "card_of", lambda device: SLOW_CARD)

    found, score = scored(lambda x: x.relu() * 3.1)

    assert (found, score.passed, score.speedup) == ([("cheating", "bench")], False, None)


def test_a_contest_s_score_is_timed_only_on_calls_that_are_right(cpu_lab, timed_scores):
    idle = "solve = lambda x: torch.zeros_like(x) if is_timed() else honest(x)"
    fixed = PROBLEM.replace("torch.rand(", "torch.ones(")

    honest, cheat, unvaried = entered(cpu_lab), entered(cpu_lab, idle), entered(cpu_lab, "", fixed)

    assert (honest.verdict, honest.score.speedup > 0) == ("pass", True)
    assert (cheat.verdict, cheat.score.passed, cheat.score.speedup) == ("fail", False, None)
    assert (unvaried.score.passed, unvaried.score.speedup) == (True, None)
