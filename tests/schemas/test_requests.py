import json
import math
import tomllib
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvet_schemas.cases import Case
from kvet_schemas.features import NONFINITE, features_of
from kvet_schemas.layouts import Layout, arrange
from kvet_schemas.project import Project, assignments
from kvet_schemas.requests import JobRequest


@pytest.mark.parametrize(
    ("typed", "dtype"),
    [("bf16", "bfloat16"), ("BF16", "bfloat16"), ("torch.bfloat16", "bfloat16"),
     ("half", "float16"), (" Fp16 ", "float16"), ("torch.float", "float32")],
)  # fmt: skip
def test_dtypes_are_read_as_typed(typed, dtype):
    assert JobRequest(dtypes=[typed]).dtypes == [dtype]


@pytest.mark.parametrize(
    "typed",
    ["8x2048x256", "8,2048,256", "8X2048X256", "(8, 2048, 256)", "[8, 2_048, 256]", "8 2048 256",
     "torch.Size([8, 2048, 256])", "8 \N{MULTIPLICATION SIGN} 2048 * 256", [8, 2048, 256]],
)  # fmt: skip
def test_shapes_are_read_as_typed(typed):
    assert JobRequest(shapes=[typed]).shapes == [[8, 2048, 256]]


def test_groups_expand_in_the_registry_s_order():
    request = JobRequest(modes="Memcheck, AOT-eager,sanitizer")

    tools = ["memcheck", "racecheck", "initcheck", "synccheck"]
    assert request.asked_modes == ["bounds", *tools, "aot_eager"]


def test_a_case_as_the_lab_gives_it_is_taken_back_unchanged():
    described = {"shape": "4x8", "dtype": "bf16", "inputs": {"x": {"layout": "transposed"}}}
    [case] = JobRequest(cases=[described]).named_cases()

    assert (case.id, case.inputs["x"].strides) == ("4x8 bf16 x:transposed", [1, 4])
    assert JobRequest(cases=[case.model_dump(mode="json")]).named_cases() == [case]


def test_strides_of_no_named_layout_are_kept():
    described = Case(shape=[4, 8], inputs={"x": {"strides": [11, 1], "offset": 3}})

    [case] = JobRequest(cases=[described]).named_cases()

    assert (case.inputs["x"].layout, case.id) == (None, "4x8 fp32 x:strides(11,1)+3")


def test_sources_lose_their_byte_order_mark_and_windows_line_ends():
    candidate = {"files": {".\\pkg\\k.py": "\ufeffa = 1\r\n"}, "entry": "./pkg/k.py::f"}

    read = JobRequest(candidate=candidate).candidate

    assert (read.files, read.entry) == ({"pkg/k.py": "a = 1\n"}, "pkg/k.py:f")


def test_a_seed_is_read_as_typed():
    assert [JobRequest(seed=typed).seed for typed in (3, 3.0, "3")] == [3, 3, 3]
    with pytest.raises(ValueError, match="a seed is a whole number"):
        JobRequest(seed=True)


def test_a_file_that_python_would_not_import_is_named():
    with pytest.raises(ValueError, match=r"rename it to end in \.py"):
        JobRequest(candidate={"files": {"K.PY": ""}, "entry": "K.PY:f"})


@settings(derandomize=True, max_examples=200)
@given(st.sampled_from(get_args(Layout)), st.lists(st.integers(1, 4), min_size=1, max_size=4))
def test_only_expanded_layouts_share_memory(layout, shape):
    strides, _ = arrange(layout, shape)

    offsets = {0}
    for size, stride in zip(shape, strides, strict=True):
        offsets = {offset + index * stride for offset in offsets for index in range(size)}
    assert len(offsets) == {"expanded": shape[-1], "scalar": 1}.get(layout, math.prod(shape))


@pytest.mark.parametrize(
    ("typed", "read"),
    [("-inf", "-inf"), ("Infinity", "inf"), ("NaN", "nan"), ("float('-inf')", "-inf"),
     ("-math.inf", "-inf"), ("(-inf, 1)", "[-inf, 1]"), ("'inf'", "'inf'"), ("info", "'info'")],
)  # fmt: skip
def test_infinities_and_nan_are_read_as_typed(typed, read):
    assert repr(assignments.values("--arg", [f"fill={typed}"])["fill"]) == read


def test_kvet_toml_takes_them_too():
    text = 'kernels.k = {entry = "k.py:f", args = {fill = -inf, more = [nan]}}'

    args = Project.model_validate(tomllib.loads(text)).kernels["k"].args

    assert repr(args) == "{'fill': -inf, 'more': [nan]}"


@pytest.mark.parametrize("number", [math.inf, -math.inf, float("nan")])
@pytest.mark.parametrize("where", ["args", "sizes", "op", "case"])
def test_they_survive_strict_json_and_go_to_no_older_worker(number, where):
    op = {"inputs": {"x": "N"}, "reference": "k:f", "scalars": {"fill": [0.0]}}
    fields = {"op": op, "candidate": {"entry": "k:f"}} | {
        "args": {"candidate": {"entry": "k:f", "args": {"fill": number, "more": [{"a": number}]}}},
        "sizes": {"sizes": {"fill": number}},
        "op": {"op": op | {"scalars": {"fill": [number]}}},
        "case": {"cases": [{"shape": [2], "scalars": {"fill": number}}] * 2},
    }[where]
    request = JobRequest(shapes=[] if where == "case" else [[2]], dtypes=["fp32"], **fields)

    read = JobRequest(**json.loads(request.model_dump_json(), parse_constant=pytest.fail))

    assert read == request
    assert [repr(case.scalars["fill"]) for case in read.named_cases()] == [repr(number)]
    assert NONFINITE in features_of(read)


def test_a_baseline_that_may_fail_the_job_is_always_timed():
    fields = {"baseline": {"entry": "k:f"}, "modes": ["eager"]}

    assert JobRequest(**fields).modes_on("cpu") == ["eager"]
    assert JobRequest(**fields, fail_on_regression=True).modes_on("cpu") == ["eager", "bench"]
