import pytest

from kvet_schemas.project import ProjectFile, building
from kvet_schemas.project.guessing import default_op, guess_op
from kvet_schemas.trees import SourceError


@pytest.mark.parametrize(
    ("entry", "own", "op"),
    [
        ("k.py:fused_add_rms_norm", [], "add_rmsnorm"),
        ("k.py:padded_rms_norm", [], "rmsnorm"),
        ("k.py:flash_attn_varlen_func", [], "varlen_attention"),
        ("k.py:PagedAttention", [], "paged_attention"),
        ("k.py:attention_softmax", [], "softmax"),
        ("softmax.py:softmax_cross_entropy", [], "cross_entropy"),
        ("softmax.py:attention_probs", [], "softmax"),
        ("add_rmsnorm.py:forward", [], "add_rmsnorm"),
        ("matmul.py:f", [], "matmul"),
        ("matmul.py:f", ["gemm"], "gemm"),
        ("k.py:add_rms_norm", ["gemm"], "rmsnorm"),
        ("k.py:add_rms_norm", ["gemm", "rmsnorm"], "rmsnorm"),
    ],
)
def test_the_op_is_guessed_by_its_whole_name_and_never_in_place_of_a_project_s(entry, own, op):
    spec = {"inputs": "k.py:inputs", "reference": "k.py:reference"}

    assert default_op(ProjectFile(ops=dict.fromkeys(own, spec)), entry) == op


def built(entry, parameters="x", **overrides):
    file, _, name = entry.partition(":")
    files = {file: f"def {name}({parameters}): ..."}
    return building.for_text(files, entry, building.Overrides(**overrides))


@pytest.mark.parametrize(
    ("entry", "parameters", "op"),
    [
        ("k.py:matmul", "a, b", "matmul"),
        ("k.py:FusedSoftmaxV2", "x", "softmax"),
        ("k.py:softmax_fwd_bwd", "x", "softmax"),
        ("log_softmax.py:softmax", "x", "softmax"),
        ("k.py:scaled_dot_product_attention", "q, k, v", "attention"),
        ("k.py:fused_add_rms_norm", "x, r, w", "add_rmsnorm"),
        ("k.py:f", "x, weight", "rmsnorm"),
        ("norms.py:f", "a, b", "rmsnorm"),
    ],
)
def test_a_guess_that_fits_is_taken(entry, parameters, op):
    assert built(entry, parameters).op == op


@pytest.mark.parametrize(
    ("entry", "parameters", "cause"),
    [
        ("k.py:log_softmax", "x", "`log` makes it another op than softmax"),
        ("k.py:logsoftmax", "x", "`log`"),
        ("k.py:LogSoftmax", "x", "`log`"),
        ("log_softmax.py:forward", "x", "`log`"),
        ("softmax.py:gelu", "x", "`gelu`"),
        ("k.py:softmax_backward", "dy, y", "`backward`"),
        ("k.py:rms_norm_gated", "x, weight", "`gated`"),
        ("k.py:group_norm", "x, weight", "`group`"),
        ("k.py:linear", "x, weight", "`linear`"),
        ("k.py:f", "a, b", "no built-in op"),
        ("k.py:f", "x, weight, bias", "no built-in op"),
    ],
)
def test_otherwise_the_op_is_asked_for(entry, parameters, cause):
    with pytest.raises(SourceError, match=f"{cause}.*--op"):
        built(entry, parameters)
    assert guess_op(entry) is None
    assert built(entry, parameters, op="softmax").op == "softmax"


def test_with_a_reference_the_op_only_gives_the_inputs():
    assert built("k.py:log_softmax", reference="k.py:log_softmax").op == "softmax"
