import pytest

from kvet_schemas.project import ProjectFile
from kvet_schemas.project.guessing import default_op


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
