"""The ops that every lab knows."""

from kvet_schemas.base import unknown
from kvet_schemas.ops import LEADING, OpSpec, TensorSpec

_X = TensorSpec(shape="... N", aliases=["input", "inp", "hidden_states", "logits"])
_WEIGHT = TensorSpec(shape="N", own_dtype=True, aliases=["w", "gamma", "g", "scale"])
_BIAS = TensorSpec(shape="N", own_dtype=True, optional=True, aliases=["b", "beta"])
_EPS_ALIASES = {"eps": ["epsilon", "variance_epsilon", "norm_eps"]}
_SCALE_ALIASES = {"scale": ["sm_scale", "softmax_scale", "scaling"]}
_ATTENTION_ALIASES = _SCALE_ALIASES | {
    "q": ["query"],
    "k": ["key"],
    "v": ["value"],
    "causal": ["is_causal"],
}

_OPS = [
    OpSpec(
        name="rmsnorm",
        description="x / sqrt(mean(x^2) + eps) * weight, over the last dimension",
        inputs={"x": _X, "weight": _WEIGHT},
        scalars={"eps": [1e-6, 1e-3]},
        scalar_aliases=_EPS_ALIASES,
        independent=[LEADING],
        reference="kvet_kernels.references:rms_norm",
        implementation="kvet_kernels:rms_norm",
    ),
    OpSpec(
        name="layernorm",
        description="(x - mean(x)) / sqrt(var(x) + eps) * weight + bias, over the last dimension",
        inputs={"x": _X, "weight": _WEIGHT, "bias": _BIAS},
        scalars={"eps": [1e-5, 1e-3]},
        scalar_aliases=_EPS_ALIASES,
        independent=[LEADING],
        reference="kvet_kernels.references:layer_norm",
    ),
    OpSpec(
        name="softmax",
        description="exp(x) / sum(exp(x)), over the last dimension",
        inputs={"x": _X},
        independent=[LEADING],
        reference="kvet_kernels.references:softmax",
    ),
    OpSpec(
        name="swiglu",
        description="silu(gate) * up",
        inputs={"gate": TensorSpec(shape="... N"), "up": TensorSpec(shape="... N")},
        independent=[LEADING],
        reference="kvet_kernels.references:swiglu",
    ),
    OpSpec(
        name="add_rmsnorm",
        description="(rmsnorm(x + residual, weight, eps), x + residual), as new tensors",
        inputs="kvet_kernels.inputs:add_rms_norm",
        aliases=_EPS_ALIASES
        | {"x": _X.aliases, "residual": ["r", "res"], "weight": _WEIGHT.aliases},
        independent=["rows"],
        reference="kvet_kernels.references:add_rms_norm",
        implementation="kvet_kernels:add_rms_norm",
    ),
    OpSpec(
        name="matmul",
        description="a @ b, where a is (M, K) and b is (K, N)",
        inputs="kvet_kernels.inputs:matmul",
        independent=["M"],
        reference="kvet_kernels.references:matmul",
    ),
    OpSpec(
        name="cross_entropy",
        description="-log(softmax(logits)[target]) for each row, in float32, and 0 where the "
        "target is ignore_index. The reduction `mean` divides by the number of other rows",
        inputs="kvet_kernels.inputs:cross_entropy",
        aliases={
            "logits": ["input", "_input", "inp", "x"],
            "target": ["targets", "label", "labels", "y"],
            "ignore_index": ["ignored_index", "ignore_idx"],
        },
        independent=["rows"],
        reference="kvet_kernels.references:cross_entropy",
    ),
    OpSpec(
        name="rotary",
        description="Turns pairs of x (batch, length, heads, size) by cos and sin (length, "
        "size / 2). A pair is half a head apart, or with `interleaved` side by side",
        inputs="kvet_kernels.inputs:rotary",
        aliases={
            "x": ["input", "q"],
            "cos": ["cos_cache", "freqs_cos"],
            "sin": ["sin_cache", "freqs_sin"],
            "interleaved": ["rotary_interleaved"],
        },
        independent=["batch"],
        reference="kvet_kernels.references:rotary",
    ),
    OpSpec(
        name="attention",
        description="softmax(q @ k^T * scale) @ v, on (batch, heads, length, size), or with "
        "tensor_layout NHD on (batch, length, heads, size). Neighbouring heads of q may share "
        "one of k and v",
        inputs="kvet_kernels.inputs:attention",
        aliases=_ATTENTION_ALIASES,
        independent=["batch"],
        reference="kvet_kernels.references:attention",
    ),
    OpSpec(
        name="varlen_attention",
        description="Attention within each sequence of (tokens, heads, size), whose bounds are "
        "int32 cumulative lengths. A causal mask ends at the last key, and a query that sees no "
        "key gets zeros",
        inputs="kvet_kernels.inputs:varlen_attention",
        aliases=_ATTENTION_ALIASES
        | {
            "cu_seqlens_q": ["cu_seq_q", "cu_q"],
            "cu_seqlens_k": ["cu_seqlens_kv", "cu_seq_k", "cu_k"],
            "max_seqlen_q": ["max_seqlens_q", "max_q"],
            "max_seqlen_k": ["max_seqlens_k", "max_seqlen_kv", "max_k"],
        },
        reference="kvet_kernels.references:varlen_attention",
    ),
    OpSpec(
        name="paged_attention",
        description="Attention of one token a sequence, q (batch, heads, size), over caches of "
        "(blocks, block_size, kv_heads, size). A row of the int32 block_table lists a sequence's "
        "blocks, and seq_lens counts its tokens",
        inputs="kvet_kernels.inputs:paged_attention",
        aliases=_SCALE_ALIASES
        | {
            "q": ["query"],
            "k_cache": ["key_cache", "k_pages", "key_pages"],
            "v_cache": ["value_cache", "v_pages", "value_pages"],
            "block_table": ["block_tables", "page_table"],
            "seq_lens": ["context_lens", "cache_seqlens", "kv_lens", "seqlens", "lengths"],
        },
        reference="kvet_kernels.references:paged_attention",
    ),
]
BUILTIN_OPS = {op.name: op for op in _OPS}


def builtin_op(typed: str) -> OpSpec:
    for name, op in BUILTIN_OPS.items():
        if bare_name(name) == bare_name(typed):
            return op
    raise unknown("op", typed, BUILTIN_OPS)


def bare_name(name: str) -> str:
    """The same for `cross_entropy`, `cross-entropy` and `CrossEntropy`."""
    return name.strip().lower().replace("_", "").replace("-", "")
