"""SOL-ExecBench: FlashInfer-Bench's form, with a tolerance for each workload.

Its outputs start as zeros, and an input's name decides what is drawn for it.
"""

import math
import re
from typing import Any

import torch
from torch import Tensor

from kvet_workers.harness.problems import comparing
from kvet_workers.harness.problems.adapter import Comparison
from kvet_workers.harness.problems.flashinfer import FlashInfer, dtype_of

_DECAYS = {"A": (-1, -0.001), "A_log": (-5, -1), "A_cumsum": (-0.1, 0), "g": (-5, 0)}
_BINARY = re.compile(r"binary|\{0, 1\}|0 or 1|1\.0 for valid|0\.0 for masked")


class SolExec(FlashInfer):
    trials = 10
    zeroes_outputs = True

    def compare_one(self, case: dict[str, Any], got: Any, expected: Tensor) -> Comparison:
        limits = case["tolerance"]

        def is_close(own: Tensor, other: Tensor) -> Tensor:
            return torch.isclose(own.float(), other.float(), limits["max_rtol"], limits["max_atol"])

        found = comparing.compared(got, expected, is_close, limits["required_matched_ratio"])
        if found.status != "passed":
            return found
        own, other = got.float(), expected.float()
        is_masked = own.isneginf() & other.isneginf() & limits["allow_negative_inf"]
        if not bool((own.isfinite() & other.isfinite() | is_masked).all()):
            return Comparison("wrong_values", "the output or the reference's is not finite")
        if bool(other.any()) and not bool(own.any()):
            return Comparison("wrong_values", "the output is all zeros")
        if (cap := limits["max_error_cap"]) is not None and (found.absolute_error or 0) > cap:
            found.status, found.reason = "wrong_values", f"an element is off by more than {cap:g}"
        return found

    def tolerance(self, case: dict[str, Any]) -> float:
        return float(case["tolerance"]["max_rtol"])

    def random(self, name: str, shape: list[int], spec: dict[str, Any]) -> Tensor:
        dtype, device = dtype_of(spec), self.assignment.device
        if dtype.is_floating_point and dtype.itemsize > 1:
            about = (spec["description"] or "").lower()
            with torch.device(device):
                if (values := _by_name(name, shape, about, dtype)) is not None:
                    return values.to(dtype)
        return super().random(name, shape, spec)


def _by_name(name: str, shape: list[int], about: str, dtype: torch.dtype) -> Tensor | None:
    """The first rule that fits decides."""

    def named(pattern: str) -> bool:
        return bool(re.fullmatch(pattern, name))

    if named(r".*norm\d*_(weight|bias)"):
        return torch.full(shape, float(name.endswith("weight")))
    is_causal = named("(attention|causal)_mask") or (
        "attention mask" in about and "causal" in about
    )
    if is_causal and len(shape) > 1 and shape[-1] == shape[-2]:
        return torch.full(shape, torch.finfo(dtype).min, dtype=dtype).triu(1)
    if named("(x|text|aspect_ratio|drop|attention)_mask") or (
        named(".*_mask") and _BINARY.search(about)
    ):
        return torch.randint(0, 2, shape)
    if named("(cos|sin)(_cached)?|rope_(cos|sin)"):
        angles = torch.randn(shape).clamp(-math.pi, math.pi)
        return angles.cos() if "cos" in name else angles.sin()
    if named(r"(.*_)?(rstd|std|var)\d*|variance\d*|.*_variance"):
        return torch.randn(shape).abs() + 0.1
    if name in _DECAYS:
        decays = torch.empty(shape).uniform_(*_DECAYS[name])
        return decays.cumsum(-1) if name == "A_cumsum" else decays
    if named("(attn|attention|routing)_weights") or ("softmax" in about and "output" in about):
        return torch.randn(shape).softmax(-1)
    if named(r"(weight|.*_(weights?|projs?|weight_matrix))\d*") and len(shape) > 1:
        return torch.randn(shape) / math.sqrt(shape[-1])
    return None
