"""A mistake in the op's own code gets one message with its line, and the kernel is not blamed."""

import random

import pytest
import torch

from kvet.testing import assert_ok
from tests.helpers import told, written


def sound(draw):
    return {"x": draw.tensor("x", (draw.size("rows", max=64), draw.size("width", multiple_of=4)))}


def doubled(x):
    return x * 2


def raises(draw):
    return {"x": draw.tensor("x", 3).no_such_method()}


def raises_when_large(draw):
    return {"x": draw.tensor("x", [1, 2, 3, 4][draw.size("index")])}


def gives_a_tuple(draw):
    return (draw.tensor("x", 3),)


def draws_twice(draw):
    return {"x": draw.tensor("x", (draw.size("n"), draw.size("n")))}


def unseeded(draw):
    return {"x": torch.randn(draw.size("n"), device=draw.device)}


def tosses_coins(draw):
    return {"x": draw.tensor("x", random.randrange(1, 1000))}


def mistake(inputs=sound, reference=doubled, **fields):
    with pytest.raises(ValueError) as raised:
        assert_ok(doubled, inputs=inputs, reference=reference, dtypes=["fp32"], **fields)
    return str(raised.value)


@pytest.mark.parametrize(
    ("inputs", "words", "line"),
    [
        (raises, "raised AttributeError", 1),
        (raises_when_large, "raised IndexError: list index out of range, with index=", 1),
        (gives_a_tuple, "returns a tuple, not a dict", 0),
        (draws_twice, "'n' is drawn twice", 1),
        (unseeded, "is not repeatable", 1),
        (tosses_coins, "is not repeatable", 0),
    ],
)
def test_an_input_function_s_mistake(inputs, words, line):
    message = mistake(inputs)

    assert words in message
    assert f"test_bad_input.py:{inputs.__code__.co_firstlineno + line}:" in message


def test_a_reference_that_raises_is_named_with_its_line():
    def reference(x):
        return x.no_such_method()

    assert f"test_bad_input.py:{reference.__code__.co_firstlineno + 1}:" in mistake(
        sound, reference
    )


def test_a_reference_that_is_broken_for_one_value_of_a_choice_passes_nothing():
    def inputs(draw):
        return {"x": draw.tensor("x", (3, draw.choice("width", [8, 12])))}

    assert "with width=12, the reference" in mistake(inputs, lambda x: x.view(3, 8) * 2)


def test_a_reference_that_gives_only_nan_passes_nothing():
    def inputs(draw):
        return {"x": torch.empty_like(draw.tensor("x", 3))}

    assert "nothing but NaN" in mistake(inputs)


def test_values_that_the_reference_rejects_are_not_held_against_the_kernel():
    def inputs(draw):
        return {"x": draw.tensor("x", 4), "at": draw.integers("at", 2, low=4, high=5)}

    def reference(x, at):
        return x[:0] if at.is_meta else torch.stack([x[index] for index in at.tolist()])

    def candidate(x, at):
        assert at.max() < 4, "it was called"
        return x[at]

    with pytest.raises(ValueError, match="IndexError"):
        assert_ok(candidate, inputs=inputs, reference=reference, modes=["bounds"], strict=True)


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (lambda x: x * 2 if x.shape[1] > 4 else x.no_such_method(), "raised AttributeError"),
        (lambda x: x.view(-1, 128).view(x.shape) * 2, "cases, the reference does not take"),
    ],
    ids=["a slip on a few cases", "a refusal of most"],
)
def test_a_reference_that_fails_only_on_some_cases(reference, words):
    assert words in mistake(sound, reference, suite="standard", modes=["eager"])


def test_a_reference_that_writes_an_input_needs_mutates():
    assert "name `x` in `mutates`" in mistake(reference=lambda x: x.mul_(2))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"sizes": {"row": 3}}, "rows"),
        ({"sizes": {"rows": 65}}, "`rows` is drawn from 1 to 64, not 65"),
        ({"shapes": ["3x6"]}, "`x` cannot have the shape 3x6: its dimension 1 cannot be 6"),
        ({"shapes": ["3x4x8"]}, "it has 2 dimensions, not 3"),
        ({"cases": [{"dims": {"depth": 3}}]}, "draws no `depth`"),
        ({"intent": {"layouts": {"y": []}}}, "'y'"),
        ({"mutates": "y"}, "`mutates` names `y`"),
    ],
)
def test_what_the_function_cannot_draw_is_refused(fields, words):
    assert words in mistake(**fields)


OPS = """
def rms_norm(x):
    return x * 2

def inputs(draw):
    return {"x": draw.tensor("x", 3)}

def spins(draw_or_x):
    while True: pass

def exits(draw_or_x):
    __import__("os").abort()
"""


@pytest.mark.parametrize(
    ("inputs", "reference", "words"),
    [
        ("spins", "rms_norm", "the input function hangs"),
        ("inputs", "spins", "the reference hangs"),
        ("exits", "rms_norm", "was killed by signal 6"),
    ],
)
def test_a_hang_or_a_crash_is_the_op_s_own(cpu_lab, inputs, reference, words):
    op = {"inputs": f"kernel.py:{inputs}", "reference": f"kernel.py:{reference}"}

    job = cpu_lab.check(written(OPS), op=op, suite="quick", timeout_s=6)

    assert (job.verdict, job.bad_input, job.findings) == ("incomplete", True, []), told(job)
    assert words in job.reason
    assert "(at kernel.py:" in job.reason


def test_a_kernel_s_env_is_set_before_it_is_imported(cpu_lab):
    source = "import os\nFACTOR = int(os.environ['FACTOR'])\nrms_norm = lambda x: x * FACTOR"
    op = {"inputs": {"x": "N"}, "reference": "truth.py:doubled"}
    candidate = written(source, env={"FACTOR": 2})
    candidate["files"]["truth.py"] = "def doubled(x): return x + x"

    job = cpu_lab.check(candidate, op=op, shapes=["4"], dtypes=["fp32"], modes=["eager"])

    assert job.verdict == "pass", told(job)
