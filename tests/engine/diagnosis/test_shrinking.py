"""Shrinking and merging, with a plain function in the place of a process."""

import math
import time

import pytest

from kvet_schemas.cases import Case, complete
from kvet_schemas.findings import Finding, Location
from kvet_schemas.jobs import Check
from kvet_schemas.requests import JobRequest
from kvet_workers.engine.cases.outline import outline_of
from kvet_workers.engine.cases.sources import TableSource
from kvet_workers.engine.diagnosis.merging import merge
from kvet_workers.engine.diagnosis.shrinking import shrink
from kvet_workers.protocol import Loaded

REQUEST = JobRequest()
HARD = {
    "shape": [3, 40, 300],
    "dtype": "float16",
    "scalars": {"eps": 1e-3},
    "inputs": {"x": {"layout": "sliced", "values": "large"}, "weight": {"requires_grad": False}},
    "grad": {"layout": "transposed"},
}


def finding(case, kind="wrong_output", mode="eager", **fields):
    return Finding(kind=kind, mode=mode, message="wrong", case=case, cases=[case.id], **fields)


def case_of(**fields):
    return complete(REQUEST.spec, Case(**fields))


def shrunk(fails, request=REQUEST, **start):
    def probe(mode, case):
        found = [finding(case)] if fails(case) else []
        return Check(mode=mode, case=case, outcome="failed" if found else "passed", findings=found)

    outline = outline_of(TableSource(request.spec, Loaded()), "float32")
    return shrink(request, finding(case_of(**HARD | start)), outline, probe)


@pytest.mark.parametrize(
    ("fails", "case", "conditions"),
    [
        (lambda c: True, "1x2 fp32", []),
        (lambda c: c.shape[-1] > 128, "1x129 fp32", ["fails with N=129; 128 passes"]),
        (lambda c: math.prod(c.shape[:-1]) > 8, "9x2 fp32", ["fails with 9 rows; 8 passes"]),
        (lambda c: len(c.shape) > 2, "1x1x2 fp32", ["fails at rank 3 and up; 2-D passes"]),
        (lambda c: c.dtype == "float16", "1x2 fp16", ["fails in float16; float32 passes"]),
        (
            lambda c: c.scalars["eps"] > 1e-4,
            "1x2 fp32 eps=0.001",
            ["fails with eps=0.001; 1e-06 passes"],
        ),
        (
            lambda c: c.grad.layout != "contiguous",
            "1x2 fp32 grad:transposed",
            ["fails when the incoming gradient has the layout `transposed`; contiguous passes"],
        ),
    ],
)
def test_only_what_matters_is_left(fails, case, conditions):
    found = shrunk(fails)

    assert (found.case.id, found.conditions) == (case, conditions)


def test_a_case_that_needs_every_configuration_keeps_it():
    found = shrunk(lambda case: case.every_configuration, every_configuration=True)

    assert found.case.id == "1x2 fp32 configurations:all"


def test_a_pinned_size_is_not_shrunk():
    assert shrunk(lambda case: True, JobRequest(sizes={"N": 300})).case.shape == [1, 300]


def test_strides_without_a_name_are_left_as_they_are():
    found = shrunk(lambda case: True, inputs={"x": {"strides": [1, 7, 400]}})

    assert found.case.shape == HARD["shape"]


def test_failures_of_one_kind_merge_on_the_plainest_case():
    hard, plain = case_of(**HARD), case_of(shape=[5, 257])

    [merged] = merge([finding(hard), finding(plain)])

    assert (merged.case, merged.cases) == (plain, [plain.id, hard.id])


def test_a_cause_takes_in_only_the_symptoms_of_its_own_cases():
    one, other = case_of(shape=[1, 2]), case_of(shape=[3, 4])
    cause = finding(one, "out_of_bounds", "bounds", location=Location(file="k.py", line=3))

    merged = merge([finding(one), finding(other, "wrong_gradient"), cause])

    assert [(f.kind, len(f.symptoms)) for f in merged] == [
        ("out_of_bounds", 1),
        ("wrong_gradient", 0),
    ]


@pytest.mark.parametrize("kind", ["race", "out_of_bounds"])
def test_calls_that_disagree_are_a_symptom_of_what_bounds_found_at_their_store(kind):
    places = {"location": Location(file="k.py", line=3), "launch": Location(file="k.py", line=9)}
    cause = finding(case_of(shape=[1, 2]), kind, "bounds", argument="Y", **places)
    numbers = {"wrong": 1, "total": 12, "allowances": 99, "rows": 3, "columns": 4, "map": []}
    mismatch = {"tensor": "the output", "where": "throughout", **numbers}
    symptom = finding(case_of(shape=[3, 4]), "race", mismatch=mismatch, **places)

    [merged] = merge([symptom, cause])

    assert (merged.mode, len(merged.symptoms)) == ("bounds", 1)


def test_symptoms_with_the_same_words_are_told_apart_by_their_lines():
    case = case_of(shape=[1, 2])
    places = [Location(file="k.py", line=line) for line in (3, 4, 5)]

    [merged] = merge([finding(case, "uninitialized", "bounds", location=at) for at in places])

    assert [symptom.split()[-1] for symptom in merged.symptoms] == ["(k.py:4)", "(k.py:5)"]


@pytest.mark.parametrize(("suite", "most"), [("quick", 4), ("standard", 10)])
def test_quick_gives_a_slow_kernel_fewer_tries(monkeypatch, suite, most):
    tries = []
    monkeypatch.setattr(time, "monotonic", lambda: 3.0 * len(tries))

    shrunk(lambda case: tries.append(case) or True, JobRequest(suite=suite))

    assert most / 2 <= len(tries) <= most
