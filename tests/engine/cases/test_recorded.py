"""The cases that a suite derives from recorded calls."""

import pytest
from pydantic import ValidationError

from kvet_schemas.features import features_of
from kvet_schemas.requests import JobRequest
from kvet_workers.engine.cases.recorded import RecordedSuite
from kvet_workers.protocol import plain_case


def floats(*shape, **more):
    return {"shape": shape, "dtype": "float32", **more}


def request(*calls, **op):
    op = {"inputs": list(calls), "reference": "none", **op}
    return JobRequest(op=op, candidate={"entry": "a:b"})


def planned(*calls, **op):
    return RecordedSuite(request(*calls, **op)).cases("standard", timed=False)


def test_only_sizes_that_varied_are_varied_with_their_divisors_and_what_follows_them():
    calls = [{"x": floats(n, 7), "y": floats(2 * n), "count": n, "mode": 7} for n in (16, 40)]

    unseen = [each.case for each in planned(*calls) if each.is_unseen]

    assert [[t.shape for t in case.tensors.values()] for case in unseen] == [
        [[8, 7], [16]],
        [[24, 7], [48]],
    ]
    assert plain_case(request(*calls).spec, unseen[1]).dims["count"] == 24


def test_an_axis_that_may_be_broadcast_stays():
    calls = [{"x": floats(5, 4), "scale": floats(rows, 4)} for rows in (1, 5)]

    assert not any(each.is_unseen for each in planned(*calls))


def test_a_size_that_an_integer_tensor_may_refer_to_stays():
    def call(rows, words):
        labels = {"shape": [rows], "dtype": "int64", "values": [words - 1] * rows}
        return {"logits": floats(rows, words), "labels": labels}

    assert not any(each.is_unseen for each in planned(call(2, 10), call(3, 20)))


def test_each_tensor_gets_the_layouts_that_keep_its_meaning():
    labels = {"shape": [2, 2], "dtype": "int64", "values": [0, 1, 1, 0]}
    call = {"x": floats(3, 4, strides=[1, 3]), "out": floats(3, 4), "labels": labels}

    cases = [each.case for each in planned(call, mutates=["out"])]

    layouts = {name: {case.inputs[name].layout for case in cases} for name in call}
    usual = {"contiguous", "transposed", "sliced", "padded", "offset"}
    assert layouts == {"x": usual | {"expanded"}, "out": usual, "labels": usual}
    assert [case.id for case in cases[:1]] == ["3x4 fp32 call=1"]
    assert "3x4 fp32 call=1 x:contiguous" in {case.id for case in cases}


def test_such_a_job_goes_to_no_older_worker_and_reads_back_whole():
    sent = request({"x": [floats(2), {"constant": "None"}], "shape": {"tuple": [2, "a"]}})

    assert {"recorded calls", "no reference"} <= set(features_of(sent))
    assert JobRequest.model_validate_json(sent.model_dump_json()) == sent


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ({"eps": 1e-6}, "needs a tensor"),
        ({"x": {"shape": [3], "dtype": "int32"}}, "takes 3 `values`"),
        ({"x": floats(2, 3, strides=[1])}, "rank 2 but 1 strides"),
        ({"x": floats(2), "f": {"constant": "torch.load"}}, "a constant is None"),
        ({"x": [[floats(2)]]}, "does not match any of the expected tags"),
    ],
)
def test_a_mistake_in_a_call_is_named(call, words):
    with pytest.raises(ValidationError, match=words):
        request(call)
