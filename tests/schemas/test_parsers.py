"""Seeded properties of the parsers of shapes, size expressions and captures."""

import base64
import json
import math
from contextlib import suppress

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from kvet_schemas import limits
from kvet_schemas.captures import read_capture
from kvet_schemas.expressions import evaluate, names_in
from kvet_schemas.names import Shape
from kvet_schemas.requests import JobRequest
from tests.properties import made_of, seeded

read_shape = TypeAdapter(Shape).validate_python
SIZES = {"M": 7, "N": 48, "heads": 0}
expressions = st.recursive(
    st.sampled_from(list(SIZES)) | st.integers(0, 99).map(str),
    lambda part: st.builds(
        str.format,
        st.sampled_from(["{}{}{}", "( {} {} {} )"]),
        part,
        st.sampled_from(["+", "-", "*", "//"]),
        part,
    ),
    max_leaves=8,
)
arrays = st.builds(
    lambda shape, dtype: np.arange(math.prod(shape)).reshape(shape).astype(dtype),
    st.lists(st.integers(0, 3), max_size=3),
    st.sampled_from(["float32", "float16", "int64", "int32", "int16", "int8", "uint8", "bool"]),
)
oddities = st.sampled_from([0, 1, 2, 8, -1, -2, -8, 99, 2.5, math.inf, True, None, "2", [], {}])
odd_lists = oddities | st.lists(oddities, max_size=3)


def file_with(header):
    encoded = json.dumps(header).encode()
    return len(encoded).to_bytes(8, "little") + encoded + bytes(8)


def request_for(shape, dims=None, **fields):
    op = {"inputs": {"x": shape}, "dims": dims or {}, "reference": "k:f"}
    return JobRequest.model_validate({"op": op, "candidate": {"entry": "k:f"}, **fields})


@seeded
@given(
    st.lists(st.integers(0, 1024), min_size=1, max_size=4),
    st.sampled_from(["x", "X", " x ", "\N{MULTIPLICATION SIGN}", "*", ",", ", ", " "]),
    st.sampled_from(["{}", " {} ", "({},)", "[{}]", "torch.Size([{}])"]),
)
def test_a_shape_is_read_however_it_is_spelt(shape, between, around):
    assert read_shape(around.format(between.join(f"{size:_}" for size in shape))) == shape


@seeded
@given(made_of(*"x,-_.([ 1", "0", "99999", "\N{ARABIC-INDIC DIGIT THREE}"))
def test_any_text_is_a_shape_within_the_limits_or_is_refused(text):
    with suppress(ValidationError):
        shape = read_shape(text)
        assert 0 < len(shape) <= limits.RANK and min(shape) >= 0
        assert math.prod(shape) <= limits.ELEMENTS


@seeded
@given(expressions)
def test_an_expression_means_what_it_does_in_python(expression):
    assert names_in(expression) == [
        word
        for word in expression.translate(dict.fromkeys(b"+-*/()", " ")).split()
        if word in SIZES
    ]
    try:
        expected = eval(expression, dict(SIZES))
    except ZeroDivisionError:
        with pytest.raises(ValueError, match="divides by zero"):
            evaluate(expression, SIZES)
    else:
        assert evaluate(expression, SIZES) == expected


@seeded
@given(*[made_of(*"MN+-*/() ,02", "...", "in", "**", "\N{MICRO SIGN}", most=6)] * 2)
def test_any_table_gives_the_shape_that_was_asked_for_or_is_refused(axes, derived):
    with suppress(ValidationError):
        request = request_for(f"M {axes}", {"N": derived} if derived else {}, shapes=["4x6"])
        assert request.named_cases()[0].inputs["x"].shape == [4, 6]


def test_an_unused_size_may_not_be_derived_from_an_unknown_one():
    with pytest.raises(ValidationError, match="unknown dimension 'K'"):
        request_for("M", {"N": "2*K"}, shapes=["4"])


def test_a_name_is_the_same_alone_and_in_an_expression():
    mu = "\N{MICRO SIGN}"  # Python's parser makes another letter of it

    [case] = request_for(f"{mu} 2*{mu}", cases=[{"dims": {mu: 3}}]).named_cases()

    assert case.shape == [3, 6]


def test_sizes_that_would_take_long_to_work_out_are_refused_first():
    tower = {f"d{n}": "*".join([f"d{n + 1}"] * 60) for n in range(3)}
    with pytest.raises(ValidationError, match="too large"):
        request_for("d3 d0", tower, shapes=["4x6"])
    with pytest.raises(ValidationError, match="not a shape"):
        read_shape("1x" * 10**4 + "1")
    with pytest.raises(ValueError, match="damaged"):
        read_capture(file_with({"x": {"dtype": "U8", "shape": [9] * 99, "data_offsets": [0, 8]}}))


@seeded
@given(st.dictionaries(st.sampled_from(["x", "weight", "é"]), arrays, min_size=1), st.data())
def test_a_capture_is_read_as_it_was_written_and_never_in_part(tensors, data):
    file = safetensors.numpy.save(tensors)

    read = read_capture(file).tensors

    assert {name: (t.dtype, t.shape, bytes(t.data)) for name, t in read.items()} == {
        name: (str(a.dtype), list(a.shape), a.tobytes()) for name, a in tensors.items()
    }
    with pytest.raises(ValueError, match=r"cut short|not a safetensors"):
        read_capture(file[: data.draw(st.integers(0, len(file) - 1))])


@seeded
@given(
    st.dictionaries(st.sampled_from(["dtype", "shape", "data_offsets"]), odd_lists, max_size=1),
    st.dictionaries(st.sampled_from(["strides", "offset"]), odd_lists, max_size=1),
)
def test_a_damaged_capture_is_refused_unless_safetensors_reads_it_too(damage, layout):
    entry = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | damage
    extra = {"kernelvet": json.dumps({"layouts": {"x": layout}})}
    file = file_with({"x": entry, "__metadata__": extra})

    with suppress(ValidationError):
        sent = {"captures": {"c": base64.b64encode(file).decode()}, "cases": [{"capture": "c"}]}
        [case] = request_for("...", **sent).named_cases()
        assert case.shape == list(safetensors.numpy.load(file)["x"].shape)
