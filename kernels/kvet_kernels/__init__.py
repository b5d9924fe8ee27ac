"""A fused RMSNorm that tracers treat as one node."""

from kvet_kernels import sharding  # noqa: F401  (registers the ops' DTensor rules)
from kvet_kernels.module import RMSNorm
from kvet_kernels.ops import rms_norm
from kvet_kernels.residual_ops import add_rms_norm

__all__ = ["RMSNorm", "add_rms_norm", "rms_norm"]
