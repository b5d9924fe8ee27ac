"""A malformed problem is refused with its cause, and never with another error."""

import copy
import json
from contextlib import suppress

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from kvet_schemas.problems.solutions import read_solution
from kvet_schemas.requests import JobRequest
from tests.problems.test_flashinfer import SOL
from tests.problems.test_gpumode import TASK
from tests.properties import made_of, seeded

WORKLOAD = {"uuid": "a", "axes": {"n": 4}, "inputs": {"x": {"type": "scalar", "value": 1}}}
SOLUTION = {
    "name": "mine",
    "definition": "normed",
    "spec": {"entry_point": "main.cpp::run", "binding": "torch"},
    "sources": [{"path": "main.cpp", "content": ""}, {"path": "kernel.cu"}],
}
WORDS = "type var const expr n twice 2*n n//0 n-9 safetensors custom path ../a seed \0 \ud800"
VALUES = st.recursive(
    st.sampled_from([None, True, -1, 0, 2**70, 0.5, float("nan"), "", *WORDS.split()]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(WORDS.split()), inner, max_size=3)
    ),
    max_leaves=4,
)


def task(text):
    files = {"task.yml": text, "task.py": "", "utils.py": "", "reference.py": ""}
    return {"files": files, "file": "task.yml"}


def definition(stated=SOL, workload=WORKLOAD):
    files = {"d.json": json.dumps(stated), "w.jsonl": json.dumps(workload)}
    return {"files": files, "file": "d.json"}


def request(problem):
    return JobRequest.model_validate({"problem": problem, "candidate": {"entry": "torch:abs"}})


def is_read_whole_or_refused(problem):
    try:
        read = request(problem)
    except ValidationError:
        return True
    stored = JobRequest.model_validate_json(read.model_dump_json())
    names = [case.name for case in stored.problem.statement.cases]
    return stored == read and 0 < len(names) == len(set(names))


@st.composite
def damaged(draw, whole):
    """With one of its values lost or replaced."""
    holder = top = {"whole": copy.deepcopy(whole)}
    key = "whole"
    while isinstance(inner := holder[key], list | dict) and inner and draw(st.integers(0, 5)):
        holder, keys = inner, inner if isinstance(inner, dict) else range(len(inner))
        key = draw(st.sampled_from(list(keys)))
    if draw(st.integers(0, 3)):
        holder[key] = draw(VALUES)
    else:
        del holder[key]
    return top.get("whole")


@seeded
@given(damaged(yaml.safe_load(TASK)))
def test_any_damaged_task(stated):
    assert is_read_whole_or_refused(task(yaml.safe_dump(stated)))


@seeded
@given(made_of(*"[]{}:,-?\n ", "&a ", "*a", "!!int ", "!!bool ", "!!timestamp ", "<<", "x", "1"))
def test_any_text_after_a_task(text):
    assert is_read_whole_or_refused(task(f"{TASK}  - {text}"))


@seeded
@given(damaged(SOL), damaged(WORKLOAD))
def test_any_damaged_definition_or_workload(stated, workload):
    assert is_read_whole_or_refused(definition(stated))
    assert is_read_whole_or_refused(definition(workload=workload))
    assert is_read_whole_or_refused(definition(workload={"workload": workload}))


@seeded
@given(damaged(SOLUTION))
def test_any_damaged_solution(stated):
    with suppress(ValueError):
        candidate = read_solution("s.json", json.dumps(stated)).candidate(lambda path: "")
        assert candidate["entry"].rpartition(":")[0] in candidate["files"]


def test_a_solution_in_cpp_is_loaded_as_an_extension():
    candidate = read_solution("s.json", json.dumps(SOLUTION)).candidate(lambda path: "beside it")
    file, _, name = candidate["entry"].partition(":")
    assert (name, candidate["files"]["kernel.cu"]) == ("extension.run", "beside it")
    assert "['main.cpp', 'kernel.cu']" in candidate["files"][file]
    compile(candidate["files"][file], file, "exec")


@pytest.mark.parametrize(
    ("problem", "cause"),
    [
        (task("files: ["), "task.yml is not valid YAML"),
        (task("a: &a [1]\nb: *a"), "aliases"),
        (task(TASK + "multi_gpu: true"), "needs several GPUs"),
        (task(TASK.replace('"name": "task.py"', '"name": "more.py"')), "there is no more.py"),
        (definition(workload=WORKLOAD | {"axes": {}}), "w.jsonl:1: the axis 'n' has no size"),
        (definition(workload=WORKLOAD | {"inputs": {"z": {}}}), "unknown input 'z'"),
        (definition(workload={"definition": "other", "workload": {}}), "no workload of 'normed'"),
        (definition(SOL | {"outputs": {}}), "d.json: outputs"),
    ],
)
def test_the_cause_is_named(problem, cause):
    with pytest.raises(ValidationError, match=cause):
        request(problem)
