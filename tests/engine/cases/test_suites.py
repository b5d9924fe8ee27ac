import math

import pytest

from kvet_schemas.jobs import Environment
from kvet_schemas.requests import JobRequest
from kvet_workers.engine.plan import Planner
from kvet_workers.protocol import Described, Loaded
from tests.service.acting import slot

LOADED = Loaded(fixed_scalars=[], absent_inputs=[], optional_inputs=[])


def linear(command):
    """Stands in for a process, on an op whose work is its inputs."""
    return Described(elements=command.case.elements, work=command.case.elements)


def tasks(device="cuda", **fields):
    environment = Environment(**slot(device)["environment"] | {"multiprocessors": 132})
    return Planner(JobRequest(**fields), LOADED, environment, linear).tasks()


def cases(device="cuda", **fields):
    return [task.case for task in tasks(device, **fields) if task.mode == "eager"]


def test_standard_covers_each_hard_thing_in_a_few_dozen_cases():
    standard = cases()

    assert len(standard) <= 60
    assert {len(case.shape) for case in standard} == {1, 2, 3, 4}
    assert {1, 2, 257, 8193, 16385, 65537} <= {case.shape[-1] for case in standard}
    assert {0, 1, 131, 133, 65537} <= {math.prod(case.shape[:-1]) for case in standard}
    assert len([case for case in standard if case.elements > 2**31]) == 2
    strided = {"transposed", "permuted", "sliced", "padded", "expanded", "offset"}
    assert strided <= {case.inputs["x"].layout for case in standard}
    assert strided | {"scalar"} <= {case.grad.layout for case in standard}
    assert {"sliced", "offset"} <= {case.inputs["weight"].layout for case in standard}
    assert ("float16", "float32") in {
        (case.dtype, case.inputs["weight"].dtype) for case in standard
    }


@pytest.mark.parametrize(("suite", "guarded"), [("quick", 2), ("standard", None)])
def test_only_a_plain_ragged_case_and_named_ones_try_several_configurations(suite, guarded):
    planned = tasks(suite=suite, shapes=["5x7"], dtypes=["fp32"], modes=["bounds", "eager"])

    several = [task for task in planned if task.most_configurations != 1]

    assert [(task.mode, task.case.shape[-1], task.most_configurations) for task in several] == [
        ("bounds", 7, guarded),
        ("eager", 7, guarded),
        ("bounds", 257, guarded),
        ("eager", 257, 2),
    ]


def test_deep_adds_far_values():
    assert {"distant", "masked"} <= {case.inputs["x"].values for case in cases(suite="deep")}


def test_a_cpu_gets_no_huge_case():
    assert max(case.elements for case in cases("cpu")) < 2**18


def test_the_same_seed_gives_the_same_cases():
    assert cases(suite="deep", seed=1) == cases(suite="deep", seed=1) != cases(suite="deep", seed=2)


@pytest.mark.parametrize("suite", ["quick", "standard", "deep"])
def test_generated_cases_keep_to_the_intent(suite):
    intent = {"dtypes": ["bf16"], "mixed_dtypes": False, "layouts": {"*": [], "x": ["transposed"]}}

    kept = cases(suite=suite, intent=intent)

    assert {tensor.dtype for case in kept for tensor in case.inputs.values()} == {"bfloat16"}
    assert {case.inputs["x"].layout for case in kept} == {"contiguous", "transposed"}
    assert {(case.grad.layout, case.inputs["weight"].layout) for case in kept} == {
        ("contiguous",) * 2
    }


def test_generated_sizes_keep_to_the_op_s_bounds():
    op = {
        "inputs": {"x": "M N"},
        "dims": {"N": {"multiple_of": 16, "max": 1000}},
        "reference": "a:b",
    }

    widths = {case.shape[1] for case in cases(op=op, candidate={"entry": "a:b"})}

    assert widths == {16, 32, 256, 272, 992}


def test_shapes_without_a_suite_run_alone():
    assert [case.id for case in cases(shapes=["2x3"], dtypes=["bf16"])] == ["2x3 bf16"]


def own(inputs, device="cpu", **fields):
    op = {"inputs": inputs, "reference": "a:b"}
    return cases(device, op=op, candidate={"entry": "a:b"}, **fields)


@pytest.mark.parametrize(
    "inputs",
    [
        {"a": "M K", "b": "K N"},
        dict.fromkeys("qkv", "Z H S D"),
        {"ids": {"shape": "B T", "dtype": "int64", "high": "V"}, "table": "V D"},
    ],
    ids=["matmul", "attention", "embedding"],
)
def test_every_dimension_spans_several_tiles_in_a_case_that_stays_small(inputs):
    standard = own(inputs)

    for dim in standard[0].dims:
        assert max(case.dims[dim] for case in standard) > 256, dim
    assert max(math.prod(case.shape) for case in standard) < 2**19


@pytest.mark.parametrize(
    ("independent", "power", "modes"),
    [(["M"], 1, {"bounds", "eager"}), ([], 1, {"bounds"}), ([], 2, set())],
    ids=["in chunks", "not in chunks", "quadratic"],
)
def test_a_case_passes_2_to_the_31_where_the_work_is_linear(independent, power, modes):
    op = {"inputs": {"x": "M N"}, "independent": independent, "reference": "a:b"}
    environment = Environment(**slot("cuda")["environment"])

    def weighed(command):
        return Described(elements=command.case.elements, work=command.case.elements**power)

    request = JobRequest(op=op, candidate={"entry": "a:b"})

    tasks = Planner(request, LOADED, environment, weighed).tasks()

    assert {task.mode for task in tasks if task.case.elements > 2**31} == modes


def test_an_op_of_any_shape_gets_wide_cases():
    assert 65537 in {case.shape[-1] for case in own({"x": "..."})}


def test_hard_values_reach_each_input_but_a_parameter():
    standard = own({"gate": "... N", "up": "... N", "bias": "N"})

    large = {name for case in standard for name, t in case.inputs.items() if t.values == "large"}
    assert large == {"gate", "up"}


def test_each_option_s_code_runs_in_half_precision_and_on_a_wide_row():
    op = {
        "inputs": {"x": "M N"},
        "scalars": {"log": [False, True], "reduction": ["mean", "sum", "none"]},
        "reference": "k.py:f",
    }

    planned = cases("cpu", op=op, candidate={"entry": "k.py:f", "files": {"k.py": ""}})

    halves = [case for case in planned if case.dtype == "bfloat16"]
    options = {(case.scalars["log"], case.scalars["reduction"]) for case in halves}
    assert {(True, "mean"), (False, "sum"), (False, "none")} <= options
    assert any(
        c.scalars == {"log": True, "reduction": "none"} and c.dims["N"] > 2**14 for c in halves
    )


def test_each_option_s_code_meets_strides_and_large_values():
    op = {"inputs": {"x": "M N"}, "scalars": {"reduction": ["mean", "none"]}, "reference": "k.py:f"}

    planned = cases("cpu", op=op, candidate={"entry": "k.py:f", "files": {"k.py": ""}})

    behind = [case for case in planned if case.scalars["reduction"] == "none"]
    assert any(case.grad.layout == "sliced" for case in behind)
    assert any(case.inputs["x"].layout == "sliced" for case in behind)
    assert any(case.inputs["x"].values == "large" for case in behind)


def test_inputs_of_one_shape_are_strided_together_and_a_wide_row_is_large():
    planned = cases("cpu", op="swiglu", candidate={"entry": "k.py:f", "files": {"k.py": ""}})

    layouts = {(case.inputs["gate"].layout, case.inputs["up"].layout) for case in planned}
    assert {("padded", "padded"), ("transposed", "transposed")} <= layouts
    assert any(c.inputs["gate"].values == "large" and c.shape[-1] > 8192 for c in planned)
