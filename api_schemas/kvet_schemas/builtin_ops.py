"""The ops that every lab knows."""

from kvet_schemas.base import unknown
from kvet_schemas.ops import LEADING, OpSpec, TensorSpec

_X = TensorSpec(shape="... N", aliases=["input", "inp", "hidden_states", "logits"])
_WEIGHT = TensorSpec(shape="N", own_dtype=True, aliases=["w", "gamma", "g", "scale"])
_BIAS = TensorSpec(shape="N", own_dtype=True, optional=True, aliases=["b", "beta"])
_EPS_ALIASES = {"eps": ["epsilon", "variance_epsilon", "norm_eps"]}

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
]
BUILTIN_OPS = {op.name: op for op in _OPS}


def builtin_op(typed: str) -> OpSpec:
    name = typed.strip().lower().replace("_", "").replace("-", "")
    if name not in BUILTIN_OPS:
        raise unknown("op", typed, BUILTIN_OPS)
    return BUILTIN_OPS[name]
