import pytest
from pydantic import ValidationError

from kvet_schemas.cases import Case, complete
from kvet_schemas.ops import OpSpec
from kvet_schemas.requests import JobRequest

GROUPED = {
    "inputs": {"q": "T H D", "k": "T kv_heads D", "packed": "T 2 * D+1"},
    "dims": {"H": "kv_heads * group", "group": [1, 4], "D": [64, 128]},
    "reference": "a:b",
}
FUNCTION = {"inputs": "a:inputs", "reference": "a:b"}


def request(op, **fields):
    return JobRequest(op=op, candidate={"entry": "a:f"}, **fields)


def test_derived_sizes_follow_the_chosen_ones():
    case = complete(OpSpec(**GROUPED), Case(dims={"T": 3, "kv_heads": 2, "group": 4, "D": 64}))

    assert [t.shape for t in case.inputs.values()] == [[3, 8, 64], [3, 2, 64], [3, 129]]
    assert case.id == "3x8x64 fp32 kv_heads=2 group=4"


@pytest.mark.parametrize(
    ("sizes", "dims"),
    [({}, {"kv_heads": 12, "group": 1}), ({"group": 4}, {"kv_heads": 3, "group": 4})],
)
def test_a_shape_is_solved_for_the_sizes_behind_it(sizes, dims):
    [case] = request(GROUPED, shapes=["5x12x64"], dtypes=["fp32"], sizes=sizes).named_cases()

    assert case.dims == {"T": 5, "D": 64, **dims}


def test_a_shape_that_no_sizes_give_says_why():
    with pytest.raises(ValidationError, match=r"dimension 1 cannot be 7: no value of `N` \(0 and"):
        request({"inputs": {"x": "M 2*N"}, "reference": "a:b"}, shapes=["4x7"])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"dims": {"H": "H * 2"}}, "'H' is derived from itself"),
        ({"dims": {"H": "f(2)"}}, "is not a size"),
        ({"dims": {"D": []}}, "needs at least one"),
        ({"dims": {"D": {"values": [8], "max": 4}}}, "only one of them"),
        ({"inputs": {"q": "T 2**D"}, "dims": {}}, "is not a dimension"),
        ({"inputs": {"q": {"shape": "T", "unique": True}}, "dims": {}}, "that is for integers"),
        ({"inputs": "ops.py"}, "is not an entry"),
        ({"inputs": "a:inputs"}, "has no `dims`"),
    ],
)
def test_a_mistake_in_an_op_is_named(changes, cause):
    with pytest.raises(ValidationError, match=cause):
        OpSpec(**GROUPED | changes)


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [({"H": 8}, "is derived"), ({"grup": 1}, "did you mean 'group'"), ({"T": 0.5}, "whole number")],
)
def test_a_mistake_in_a_pin_is_named(sizes, cause):
    with pytest.raises(ValidationError, match=cause):
        request(GROUPED, sizes=sizes)


def test_a_function_s_case_is_labelled_without_running_it():
    case = {"dims": {"B": 2}, "scalars": {"causal": True}, "inputs": {"q": {"layout": "padded"}}}

    cases = request(FUNCTION, shapes=["4x8"], dtypes=["bf16"], cases=[case]).named_cases()

    assert [case.id for case in cases] == ["4x8 bf16", "fp32 B=2 q:padded causal=True"]


def test_an_input_may_be_called_grad():
    op = OpSpec(inputs={"p": "N", "grad": "N"}, reference="a:b")
    case = Case(shape=[4], inputs={"grad": {"layout": "sliced"}}, grad={"layout": "offset"})

    assert complete(op, case).id == "4 fp32 grad:sliced incoming:offset"


def test_env_takes_numbers_as_toml_has_them_and_refuses_the_worker_s_own():
    assert JobRequest(candidate={"entry": "a:f", "env": {"A": True, "B": 8}}).subject.env == {
        "A": "1",
        "B": "8",
    }
    with pytest.raises(ValidationError, match="TRITON_INTERPRET is set by kernelvet"):
        JobRequest(candidate={"entry": "a:f", "env": {"TRITON_INTERPRET": "1"}})
