"""Runs PyTorch code in float64, with noise of the size that rounding would add."""

import math
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

FLOAT32_ROUNDOFF = 2.0**-24
# Triton's default for a float32 `dot` is tf32, which cuts each operand to ten bits.
TF32_ROUNDOFF = 2.0**-10

# These move or choose values, and round nothing.
_EXACT = (
    "_to_copy clone copy cat stack index index_select gather embedding where masked_fill neg abs "
    "amax amin max min maximum minimum clamp clamp_min clamp_max relu sort topk flip roll repeat "
    "tril triu constant_pad_nd _unsafe_view sign floor ceil round trunc fill zero zeros ones full "
    "zeros_like ones_like full_like new_zeros new_ones new_full empty empty_like new_empty arange "
    "empty_strided new_empty_strided scalar_tensor slice_backward select_backward lift_fresh "
    "convert_element_type threshold_backward"
).split()
# These hide steps that round, so they are taken apart.
_FUSED = (
    "_softmax _log_softmax _softmax_backward_data _log_softmax_backward_data native_layer_norm "
    "native_layer_norm_backward _fused_rms_norm _fused_rms_norm_backward native_group_norm "
    "native_group_norm_backward logsumexp silu silu_backward gelu gelu_backward nll_loss_forward "
    "addmm baddbmm addcmul lerp _safe_softmax elu softplus"
).split()
_SUMS = {"sum", "mean", "cumsum"}
_PRODUCTS = {"mm", "bmm", "mv", "dot"}
# Fast versions of these scale their argument first, which rounds it.
_SCALED = ("exp sigmoid tanh sin cos erf").split()
# Kernels often make these from exp or log, as in 2 * sigmoid(2 * x) - 1, and round next to 1.
_THROUGH_ONE = {"tanh", "expm1", "log1p"}
# Greater values are a mask's. Noise of their size would let any result pass.
_GREATEST_LOGIT = 2.0**15


class Float64(TorchDispatchMode):
    """Keeps a reference that casts to float32, as most do, in float64."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(torch.dtype, _widened, (args, kwargs or {}))
        return self.compute(func, args, kwargs)

    def compute(self, func: Any, args: Any, kwargs: Any) -> Any:
        return func(*args, **kwargs)


class Rounding(Float64):
    """Multiplies each computed result by 1 + roundoff * U(-1, 1)."""

    def __init__(self, roundoff: float, generator: torch.Generator) -> None:
        super().__init__()
        self._roundoff, self._generator = roundoff, generator

    def compute(self, func: Any, args: Any, kwargs: Any) -> Any:
        name = func.overloadpacket.__name__.removesuffix("_")
        if func.is_view or name in _EXACT:
            return func(*args, **kwargs)
        if name in _FUSED and func in decomposition_table and not func._schema.is_mutable:
            with self:
                results = decomposition_table[func](*args, **kwargs)
            if name in ("_softmax", "_log_softmax"):
                # Many kernels keep only each row's logsumexp, which rounds it.
                error = self._logit_error(args[0].logsumexp(args[1], keepdim=True))
                return results * error.exp() if name == "_softmax" else results + error
            return results
        if name in _SCALED and not func._schema.is_mutable:
            error = args[0] * self._noise(args[0], FLOAT32_ROUNDOFF)
            args = (args[0] + error.nan_to_num(0, 0, 0), *args[1:])  # a mask's -inf stays -inf
        results = func(*args, **kwargs)
        for result in tree_leaves(results):
            if isinstance(result, Tensor) and result.dtype == torch.float64 and result.numel():
                self._perturb(result, name, func, args, kwargs)
        return results

    def _perturb(self, result: Tensor, name: str, func: Any, args: Any, kwargs: Any) -> None:
        if 0 in result.stride() and not result.is_contiguous():
            return  # an expanded view, which cannot be written
        error = result * self._noise(result, self._roundoff)
        first = args[0] if args and isinstance(args[0], Tensor) else result
        terms = first.numel() // result.numel()
        size = result.abs()
        if name in _PRODUCTS:
            terms = first.shape[-1]
            size = size.maximum(func(first.square(), args[1].square()).sqrt())
            error += size * self._noise(result, TF32_ROUNDOFF)
        elif name in _SUMS and first.is_floating_point():
            terms = first.shape[args[1]] if name == "cumsum" else terms
            size = size.maximum(func(first.square(), *args[1:], **kwargs).sqrt())
        elif name == "sub" and not func._schema.is_mutable:
            # As in exp2(x * log2(e) - max * log2(e)), which rounds before it subtracts.
            error += self._logit_error(abs(args[0]) + abs(args[1]))
        elif name in _THROUGH_ONE:
            error += self._noise(result, 2 * FLOAT32_ROUNDOFF)
        if terms > 1:
            error += size * self._noise(result, FLOAT32_ROUNDOFF * math.sqrt(terms))
        result += error.nan_to_num_(0, 0, 0)

    def _logit_error(self, logits: Tensor) -> Tensor:
        size = logits.detach().abs().nan_to_num(0).clamp(max=_GREATEST_LOGIT)
        return size * self._noise(logits, FLOAT32_ROUNDOFF)

    def _noise(self, like: Tensor, size: float) -> Tensor:
        noise = torch.empty(like.shape, dtype=torch.float32, device=self._generator.device)
        return noise.uniform_(-size, size, generator=self._generator).to(like.device)


def _widened(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype.is_floating_point else dtype
