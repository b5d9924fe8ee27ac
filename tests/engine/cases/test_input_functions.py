"""Suites, pins and shrinking on ops that are not rows by a width."""

import pytest
import torch
import torch.nn.functional as F

from kvet.testing import assert_ok

pytestmark = pytest.mark.slow

FAST = {"dtypes": ["fp32"], "modes": ["eager"], "intent": {"backward": False}}


def packed(draw):
    kv_heads, size = draw.size("kv_heads", max=8), draw.choice("head_size", [16, 32])
    heads = kv_heads * draw.choice("group", [1, 4])
    lengths = draw.integers("lengths", (draw.size("batch", max=8),), high=draw.size("length") + 1)
    tokens = int(lengths.sum())
    return {
        "q": draw.tensor("q", (tokens, heads, size)),
        "k": draw.tensor("k", (tokens, kv_heads, size)),
        "cu_seqlens": F.pad(lengths.cumsum(0), (1, 0)).int(),
        "window": draw.size("window", max=9) if draw.choice("slides", [False, True]) else 0,
    }


def totals(q, k, cu_seqlens, window):
    products = q * k.repeat_interleave(q.shape[1] // k.shape[1], 1) + window
    return torch.stack([part.sum(0) for part in products.split(cu_seqlens.diff().tolist())])


def cases(candidate=totals, suite="quick", **fields):
    job = assert_ok(candidate, inputs=packed, reference=totals, suite=suite, **FAST | fields)
    return [check.case for check in job.checks if check.outcome == "passed"]


def report(candidate, **fields):
    with pytest.raises(AssertionError) as raised:
        assert_ok(candidate, inputs=packed, reference=totals, **FAST | fields)
    return " ".join(str(raised.value).split())


def test_quick_tries_every_value_of_every_choice_and_spans_tiles():
    quick = cases()

    for name, values in {"head_size": {16, 32}, "group": {1, 4}, "slides": {False, True}}.items():
        assert {case.scalars[name] for case in quick} == values
    for name, edges in {"kv_heads": {1, 8}, "length": {1, 259}, "window": {1, 9}}.items():
        assert edges <= {case.dims.get(name) for case in quick}
    assert "ends" in {case.inputs["lengths"].values for case in quick}
    assert len(quick) < 25


def test_standard_tries_edges_layouts_and_values_within_the_budget():
    standard = cases(suite="standard")

    assert {1, 64, 259} <= {case.dims["length"] for case in standard}
    assert {1, 9} <= {case.dims.get("window") for case in standard}
    assert {"sliced", "padded", "offset"} <= {case.inputs["k"].layout for case in standard}
    assert {case.inputs["lengths"].layout for case in standard} == {"contiguous"}
    assert {"lowest", "highest"} <= {case.inputs["lengths"].values for case in standard}
    assert {"large", "zeros"} <= {case.inputs["k"].values for case in standard}
    assert max(case.elements for case in standard) <= 2**24


def test_pins_hold_in_every_case():
    pinned = cases(sizes={"kv_heads": 3, "group": 4})

    assert {case.shape[1] for case in pinned} == {12}
    assert {case.scalars["head_size"] for case in pinned} == {16, 32}


def test_a_shape_is_solved_for():
    [case] = cases(suite=None, shapes=["30x20x32"])

    assert case.shape == [30, 20, 32]
    assert (case.dims["kv_heads"], case.scalars["group"]) == (5, 4)


def test_a_stored_case_is_drawn_again_as_it_was():
    stored = cases()[-1]

    assert cases(suite=None, cases=[stored]) == [stored]


def test_a_usual_value_that_matters_is_named():
    def wrong(q, k, cu_seqlens, window):
        return totals(q, k, cu_seqlens, window) + (q.shape[2] == 16)

    told = report(wrong)

    assert "fails with head_size=16; 32 passes" in told
    assert "fails with group" not in told


def test_a_named_case_is_explained_though_it_departs_from_a_pin():
    def wrong(q, k, cu_seqlens, window):
        return totals(q, k, cu_seqlens, window) + (q.shape[2] == 32)

    told = report(wrong, sizes={"head_size": 16}, cases=[{"scalars": {"head_size": 32}}])

    assert told.count("fails with") == 1
    assert "fails with head_size=32; 16 passes" in told


def test_a_fault_of_two_choices_names_both():
    def wrong(q, k, cu_seqlens, window):
        return totals(q, k.repeat(1, q.shape[1] // k.shape[1], 1), cu_seqlens, window)

    told = report(wrong)

    assert "fails with group=4; 1 passes" in told
    assert "fails with kv_heads=2; 1 passes" in told


def test_an_empty_sequence_is_named():
    def wrong(q, k, cu_seqlens, window):
        return totals(q, k, cu_seqlens, window) + (cu_seqlens.diff() == 0)[:, None, None] * len(q)

    assert "fails when `lengths` is [0, 1]; passes when it is [1, 1]" in report(wrong)


def test_an_option_that_the_candidate_lacks_is_not_varied():
    def inputs(draw):
        return {"x": draw.tensor("x", draw.size("n")), "flip": draw.choice("flip", [False, True])}

    job = assert_ok(lambda x: x * 2, inputs=inputs, reference=lambda x, flip: x * (2 - 4 * flip))

    assert "not varied: the candidate has no parameter for `flip`" in job.checks[0].notes


def flippable(draw):
    x = draw.tensor("x", (draw.size("rows"), draw.size("width")))
    return {"x": x, "flip": draw.choice("flip", [False, True])}


@pytest.mark.parametrize(
    "takes",
    [
        lambda x: x.dtype != torch.float32,
        lambda x: x.shape[1] % 16 == 0,
        lambda x: x.dtype == torch.bfloat16 and x.shape[1] % 16 == 0,
    ],
    ids=["halves", "aligned", "both"],
)
def test_a_kernel_that_refuses_most_cases_gets_them_in_a_form_that_it_takes(takes):
    def ignores_flip(x, flip):
        assert takes(x)
        return x * 2

    with pytest.raises(AssertionError, match="fails with flip=True; False passes"):
        assert_ok(ignores_flip, inputs=flippable, reference=lambda x, flip: x * (2 - 4 * flip))


def test_a_lone_integer_takes_both_of_its_ends():
    def inputs(draw):
        return {"x": draw.tensor("x", 4), "shift": int(draw.integers("shift", (), high=1000))}

    def wrong(x, shift):
        return x + min(shift, 998)

    with pytest.raises(AssertionError, match="fails when `shift` is 999"):
        assert_ok(wrong, inputs=inputs, reference=lambda x, shift: x + shift, **FAST)


def test_sizes_give_way_to_each_other():
    def inputs(draw):
        tokens, slots = draw.size("tokens"), draw.size("slots")
        return {"at": draw.integers("at", (tokens, 5), high=slots, unique=True)}

    job = assert_ok(lambda at: at + 1, inputs=inputs, reference=lambda at: 1 + at, **FAST)

    assert max(check.case.dims["tokens"] for check in job.checks) > 1
    assert {check.outcome for check in job.checks} == {"passed"}


def test_a_costly_reference_keeps_its_cases_small():
    def inputs(draw):
        return {"x": draw.tensor("x", (draw.size("rows"), draw.size("width")))}

    def pairs(x):
        return (x[:, :, None] * x[:, None]).sum(-1)

    job = assert_ok(pairs, inputs=inputs, reference=pairs, suite="standard", **FAST)

    assert max(c.case.shape[0] * c.case.shape[1] ** 2 for c in job.checks if c.case.shape) <= 2**26


def test_every_mode_takes_nested_arguments(device):
    def inputs(draw):
        x = draw.tensor("x", (draw.size("rows"), draw.size("width")))
        at = draw.integers("at", len(x), high=len(x), unique=True)
        return {"x": x, "rest": {"at": at, "w": [draw.tensor("w", x.shape[1])]}, "scale": 0.5}

    def op(x, rest, scale):
        return {"y": x[rest["at"]] * rest["w"][0] * scale, "sums": (x.sum(1),)}

    if (device == "cuda") != torch.cuda.is_available():
        pytest.skip("this process has a GPU")
    modes = ["export", "dynamo", "aot_eager", "pipeline", "bench"]
    modes += ["inductor", "cudagraph"] if device == "cuda" else []

    job = assert_ok(op, inputs=inputs, reference=op, shapes=["6x8"], dtypes=["fp32"], modes=modes)

    assert {check.mode for check in job.checks if check.outcome == "passed"} == set(modes)
