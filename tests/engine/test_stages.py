"""The order of a job's work on a host with many cores, with a stand-in for its processes."""

import threading
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from kvet_schemas.cases import Case
from kvet_schemas.findings import Access, Finding, Location
from kvet_schemas.jobs import Environment
from kvet_schemas.requests import JobRequest
from kvet_workers import engine
from kvet_workers.commands import Rehearse
from kvet_workers.engine import gates, job, stages
from kvet_workers.engine.plan import Task
from kvet_workers.protocol import Described, Loaded, Result
from tests.contests.entries import PROBLEM
from tests.pages.visiting import MISMATCH
from tests.service.acting import slot

PASSED = Result(completed=True)
RELU = {"files": {"relu.py": PROBLEM}, "file": "relu.py"}


class Host:
    """An executor, and its one candidate."""

    environment = Environment(**slot("cuda")["environment"] | {"memory_bytes": 2**36})
    unusable, processes, survives_crashes, log, compiling = {}, 4, True, "", ()
    build_s, waited_s, has_neighbours, shares_reference = 0, 0, False, False

    def __init__(self, run=lambda _: PASSED):
        self.events, self._run = [], run

    def __getattr__(self, name):
        return lambda *_: []

    def open(self, load, stop):
        return self

    def load(self, tool):
        return Loaded()

    def describe(self, command):
        return Described(elements=command.case.elements, work=command.case.elements)

    def run(self, command):
        result = self._run(command)
        self.events.append(command)
        return result

    def rehearse(self, command, stop):
        self.events.append(command)
        return True

    def locate(self, command):
        return Result()

    def alone(self, stop):
        self.events.append("alone")
        return nullcontext()

    def check(self, **fields):
        checks = []
        listener = SimpleNamespace(
            revoked=threading.Event(),
            lock=threading.RLock(),
            plan=lambda _: None,
            add=lambda check, _: checks.append(check),
        )
        findings, self.ending = engine.run(JobRequest(suite="standard", **fields), self, listener)
        return checks, findings


def test_a_slow_tracer_waits_only_for_the_first_checks_of_its_own_case():
    traced = threading.Event()

    def run(command):
        if command.mode == "inductor":
            traced.set()
        elif command.case.shape[-1] == 65537:
            assert traced.wait(30)
        return PASSED

    checks, _ = Host(run).check(modes=["bounds", "eager", "inductor"])

    [case] = [check.case for check in checks if check.mode == "inductor"]
    assert [c.mode for c in checks if c.case == case] == ["bounds", "eager", "inductor"]
    assert {check.outcome for check in checks} == {"passed"}


def test_bench_holds_the_card_only_once_all_of_its_configurations_are_compiled():
    host = Host(lambda _: Result(skipped="there is no card"))

    host.check(modes=["bench"])

    *_, begun, awaited = host.events[: host.events.index("alone")]
    assert (begun.check.mode, begun.every_configuration, awaited.check) == ("bench", True, None)


def test_past_its_time_shrinking_compiles_nothing(monkeypatch):
    def run(command):
        if not command.compile_limit_s:
            return Result(skipped="it is not compiled")
        return Result(findings=[Finding(kind="wrong_output", mode="eager", message="wrong")])

    monkeypatch.setitem(job.SHRINKING_COMPILES_S, "standard", 0)
    host = Host(run)

    checks, [finding] = host.check(modes=["eager"])

    assert [event for event in host.events if getattr(event, "compile_limit_s", 1) == 0]
    assert finding.case.id in {check.case.id for check in checks}


def finding_where(is_found, kind):
    def run(command):
        found = Finding(kind=kind, mode=command.mode, message=kind)
        return Result(findings=[found]) if is_found(command) else PASSED

    return Host(run)


@pytest.mark.parametrize(("mode", "kinds"), [("bounds", []), ("eager", ["timeout"])])
def test_the_guard_s_slowness_on_a_huge_case_is_not_the_kernel_s(mode, kinds):
    host = finding_where(lambda c: c.mode == mode and c.case.elements > 2**31, "timeout")

    checks, findings = host.check(modes=["bounds", "eager"])

    huge = {c.outcome for c in checks if c.mode == mode and c.case.elements > 2**31}
    assert ([finding.kind for finding in findings], "passed" in huge) == (kinds, False)


def test_a_sanitizer_is_not_started_again_for_each_mild_failure():
    host = finding_where(lambda command: command.mode == "memcheck", "input_mutated")

    checks, _ = host.check(modes=["memcheck"])

    assert [check.outcome for check in checks].count("failed") == 1 < len(checks)


@pytest.mark.parametrize("is_native", [False, True])
def test_only_native_code_gets_every_sanitizer_and_rows_that_break_each_vector(is_native):
    checks, _ = Host(lambda _: Result(completed=True, is_native=is_native)).check()

    tools = {check.mode for check in checks} >= {"racecheck", "initcheck", "synccheck"}
    widths = {check.case.shape[-1] for check in checks if check.mode == "memcheck"} >= {258, 260}
    offsets = {check.case.tensors["x"].offset for check in checks if check.mode == "memcheck"}
    assert (tools, widths, offsets >= {1, 2, 4}) == (is_native, is_native, is_native)


@pytest.mark.parametrize(
    ("body", "tools"),
    [
        ("x[0] = 1;", {"initcheck"}),
        ("x[0] = __shfl_xor_sync(~0, 1, 1);", {"initcheck", "synccheck"}),
        ("__shared__ float y; __syncthreads();", {"initcheck", "synccheck", "racecheck"}),
    ],
)
def test_no_sanitizer_is_started_that_would_have_nothing_to_watch(body, tools):
    files = {"k.py": f"SOURCE = '__global__ void k(float* x) {{ {body} }}'\ndef f(x, weight): ..."}
    host = Host(lambda _: Result(completed=True, is_native=True))

    checks, _ = host.check(candidate={"files": files, "entry": "k.py:f"})

    assert {c.mode for c in checks if c.mode.endswith("check")} - {"memcheck", "opcheck"} == tools


def test_a_kernel_that_crawls_under_racecheck_is_not_blamed_and_not_tried_again():
    def run(command):
        hung = [Finding(kind="timeout", mode="racecheck", message="no progress")]
        return Result(completed=True, is_native=True, findings=hung * (command.mode == "racecheck"))

    checks, findings = (host := Host(run)).check()

    assert findings == []
    assert {check.outcome for check in checks if check.mode == "racecheck"} == {"skipped"}
    assert [getattr(event, "mode", None) for event in host.events].count("racecheck") == 1


def test_a_sanitizer_gives_the_line_of_what_native_code_gets_wrong_on_every_case():
    def at(line, source=""):
        return Location(file="k.cu", line=line, source=source)

    def run(command):
        found = {"eager": ("wrong_output", at(1)), "racecheck": ("race", at(3))}.get(command.mode)
        about = {"mode": command.mode, "message": "wrong", "launch": at(9, "k<<<1, 64>>>();")}
        findings = [Finding(kind=found[0], location=found[1], **about)] if found else []
        return Result(completed=True, is_native=True, findings=findings)

    _, findings = Host(run).check()

    assert [(finding.kind, finding.location.line) for finding in findings] == [("race", 3)]


def test_a_kernel_that_takes_only_float32_is_traced_too():
    host = finding_where(lambda command: command.case.dtype != "float32", "refused")

    checks, _ = host.check()

    passed = {check.mode for check in checks if check.outcome == "passed"}
    assert passed >= {"inductor", "cudagraph", "leaks"}


def test_a_job_s_wait_for_its_neighbours_is_not_its_own_time(monkeypatch):
    def wait_an_hour(_):
        host.waited_s += 3600
        return PASSED

    host = Host(wait_an_hour)
    host.has_neighbours, host.processes, stops = True, 1, []
    host.open = lambda _, stop: stops.append(stop) or host
    clock = SimpleNamespace(monotonic=lambda: host.waited_s)
    monkeypatch.setattr("kvet_workers.engine.runner.time", clock)

    checks, _ = host.check(modes=["eager"], timeout_s=1)

    assert {check.duration_s for check in checks} == {0} and not stops[0]()
    assert host.ending.time_spent["other jobs"] == 3600 * len(checks)


@pytest.mark.parametrize("has_neighbours", [False, True])
def test_beside_others_a_job_starts_no_process_ahead_of_need(has_neighbours):
    host, expected = Host(), []
    host.has_neighbours, host.expect = has_neighbours, lambda *kinds: expected.extend(kinds)

    host.check(modes=["eager", "memcheck"])

    rehearsals = [event for event in host.events if isinstance(event, Rehearse)]
    assert (bool(expected), bool(rehearsals)) == (not has_neighbours,) * 2


@pytest.mark.parametrize(
    ("fields", "lanes"),
    [({}, 12), ({"contest": True}, 6), ({"problem": RELU}, 2)],
)
def test_a_job_starts_no_more_contexts_than_it_can_use(fields, lanes):
    host, expected = Host(), []
    host.processes, host.expect = 12, lambda *kinds: expected.extend(kinds)

    host.check(candidate={"files": {"k.py": ""}, "entry": "k.py:f"}, modes=["eager"], **fields)

    assert expected.count(None) == lanes


@pytest.mark.parametrize("is_wrong", [False, True])
def test_only_a_candidate_that_is_wrong_already_loses_checks_to_a_slow_suite(is_wrong, monkeypatch):
    monkeypatch.setitem(gates.FAILED_SUITE_S, "standard", 0)
    host = finding_where(lambda c: is_wrong and c.case.shape[-1] == 257, "wrong_output")

    checks, _ = host.check()

    assert any("taken long" in (check.reason or "") for check in checks) == is_wrong


def test_no_sanitizer_gets_a_case_whose_launch_cuda_refuses():
    site = Location(file="k.cu", line=9, source="k<<<0, 64>>>();")

    def run(command):
        refused = Finding(kind="exception", mode=command.mode, message="refused", launch=site)
        return Result(is_native=True, findings=[refused] * (0 in command.case.shape))

    checks, _ = Host(run).check()

    assert {check.mode for check in checks if check.outcome == "failed"} == {"bounds"}


def test_wrong_numbers_on_a_case_that_bounds_did_not_get_join_the_overrun_that_causes_them():
    access = Access(kernel="k", operation="load", offset=1, extent=1, program_id=[0], scalars={})

    def run(command):
        if command.mode == "bounds":
            about = {"kind": "out_of_bounds", "access": access}
        else:
            about = {"kind": "wrong_output", "mismatch": MISMATCH}
        place = Location(file="k.py", line=len(command.mode))
        return Result(findings=[Finding(mode=command.mode, message="", location=place, **about)])

    checks, findings = Host(run).check(modes=["bounds", "eager"])

    assert "failed" in {check.outcome for check in checks if check.mode == "eager"}
    assert [finding.kind for finding in findings] == ["out_of_bounds"]


@pytest.mark.parametrize(
    ("lanes", "order"),
    [
        (2, [1, 2, 3, 4, 5, 6, 90, 7, 80]),
        (4, [1, 2, 3, 90, 4, 5, 6, 7, 80]),
        (8, [1, 2, 3, 4, 5, 6, 90, 80, 7]),
    ],
)
def test_the_largest_cases_start_at_once_where_there_are_lanes_to_spare(lanes, order):
    widths = [1, 2, 3, 4, 5, 6, 90, 7, 80]
    cases = [[Task("eager", Case(shape=[width]), False, False)] for width in widths]

    ordered = stages.with_the_largest_early(cases, lanes)

    assert [task.case.shape[0] for [task] in ordered] == order
