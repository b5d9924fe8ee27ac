"""Runs PyTorch code in float64, with noise of the size that rounding would add."""

import math
from collections import deque
from functools import cache
from typing import Any, TypeGuard

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from kvet_workers.harness.numerics import float32
from kvet_workers.harness.numerics.float64 import Float64, leaves_of, shares_memory

FLOAT32_ROUNDOFF = 2.0**-24
# Triton's default for a float32 `dot` is tf32, which cuts each operand to ten bits.
TF32_ROUNDOFF = 2.0**-10
_FLOAT16_ROUNDOFF, _FLOAT16_STEP = 2.0**-11, 2.0**-24

# A true float32 product may be made of three in tf32, which leave out the least term.
_THREE_TF32_ROUNDOFF = 2.0**-22
# Tensor cores cut their sum towards zero after every few terms, so those errors do not cancel.
_CUT_PER_TERM = FLOAT32_ROUNDOFF / 32

# These move or choose values, and round nothing.
_EXACT = set(
    "_to_copy clone copy cat stack index index_select gather embedding where masked_fill neg abs "
    "amax amin max min maximum minimum clamp clamp_min clamp_max relu sort topk flip roll repeat "
    "tril triu constant_pad_nd _unsafe_view sign floor ceil round trunc fill zero zeros ones full "
    "zeros_like ones_like full_like new_zeros new_ones new_full empty empty_like new_empty arange "
    "empty_strided new_empty_strided scalar_tensor slice_backward select_backward lift_fresh "
    "convert_element_type threshold_backward".split()
)
# These hide steps that round, so they are taken apart.
_FUSED = set(
    "_softmax _log_softmax _softmax_backward_data _log_softmax_backward_data native_layer_norm "
    "native_layer_norm_backward _fused_rms_norm _fused_rms_norm_backward native_group_norm "
    "native_group_norm_backward logsumexp silu silu_backward gelu gelu_backward nll_loss_forward "
    "addmm baddbmm addcmul lerp _safe_softmax elu softplus glu glu_backward mish_backward "
    "hardswish_backward native_batch_norm native_batch_norm_backward".split()
)
# A dominant element of their argument cancels itself, and its error too. A fused kernel computes
# it twice: a loss takes the target's logit apart, and attention its row sums from the output.
_OF_A_PRODUCT = {"_log_softmax", "_softmax_backward_data"}
_STEPS = {"round", "floor", "ceil", "trunc"}
_QUOTIENTS = {"floor_divide", "remainder", "fmod"}  # they take a step too
_SUMS = {"sum", "mean", "cumsum"}
_SCATTERS = {"index_add", "scatter_add", "index_put", "_index_put_impl", "embedding_dense_backward"}
PRODUCTS = {"mm", "bmm", "mv", "dot", "convolution", "convolution_backward"}
_ADDING_UP = _SUMS | _SCATTERS | PRODUCTS
# Fast versions of these scale their argument first, which rounds it.
_SCALED = ("exp sigmoid tanh sin cos erf").split()
# One step each. Any other op that is not taken apart may be as far off as PyTorch's float32 kernel.
_ELEMENTARY = {*"add sub rsub mul div reciprocal sqrt rsqrt pow log".split(), *_SCALED}
# Kernels often make these from exp or log, as in 2 * sigmoid(2 * x) - 1, and round next to 1.
# Fast forms of erf are 1 less a product.
_THROUGH_ONE = {"tanh", "expm1", "log1p", "erf"}
# Greater values are a mask's. Noise of their size would let any result pass.
_GREATEST_LOGIT = 2.0**15
_LIFT_FRESH = torch.ops.aten.lift_fresh.default


class Rounding(Float64):
    """Multiplies each computed result by 1 + roundoff * U(-1, 1).

    Chance would seldom move a close call, so those all fall to one side: `lean` is 1 or -1.
    """

    def __init__(
        self, roundoff: float, generator: torch.Generator, lean: int, tf32: bool = True
    ) -> None:
        super().__init__()
        self._roundoff, self._generator, self._lean = roundoff, generator, lean
        self._device = generator.device
        self._is_coarse = tf32 or roundoff > FLOAT32_ROUNDOFF
        self._product_roundoff = TF32_ROUNDOFF if self._is_coarse else _THREE_TF32_ROUNDOFF
        # By address, whether a tensor made here is a table: no input of floats has a part in it.
        self._is_table: dict[int, bool] = {}
        self._sums: deque[Tensor] = deque(maxlen=4)  # the latest ones' terms, squared and summed

    def compute(self, func: Any, args: Any, kwargs: Any) -> Any:
        # A table such as a rotation's angles is made in float32, whatever the inputs' dtype.
        is_table = func is _LIFT_FRESH or all(
            self._is_table.get(address, not tensor.is_floating_point())
            for address, tensor in _by_address([*args, *kwargs.values()]).items()
        )
        results = self._noisy(func, args, kwargs, FLOAT32_ROUNDOFF if is_table else self._roundoff)
        for address in _by_address([results]):
            self._is_table[address] = is_table
        return results

    def _noisy(self, func: Any, args: Any, kwargs: Any, roundoff: float) -> Any:
        name = _name(func)
        if not shares_memory(func):
            args = self._leaning(name, args, kwargs, roundoff)
        if func.is_view or name in _EXACT:
            return func(*args, **kwargs)
        if name in _FUSED and func in decomposition_table and not func._schema.is_mutable:
            again = self._recomputed(args[0], roundoff) if name in _OF_A_PRODUCT else 0
            with self:
                results = decomposition_table[func](*args, **kwargs)
            if name in ("_softmax", "_log_softmax"):
                # Many kernels keep only each row's logsumexp, which rounds it.
                error = self._logit_error(args[0].logsumexp(args[1], keepdim=True))
                return results * error.exp() if name == "_softmax" else results + error + again
            if torch.Tag.pointwise in func.tags:  # an activation may be a polynomial that fits it
                return results + float32.deviations(func, args, kwargs, func(*args, **kwargs))[0]
            return results + args[1] * again if name == "_softmax_backward_data" else results
        if name in _SCALED and not func._schema.is_mutable:
            error = args[0] * self._noise(args[0], FLOAT32_ROUNDOFF)
            args = (args[0] + error.nan_to_num(0, 0, 0), *args[1:])  # a mask's -inf stays -inf
        if name.startswith("grid_sampler"):
            args = self._displaced(args, 2 if name.endswith("backward") else 1, roundoff)
        if name in PRODUCTS and roundoff == _FLOAT16_ROUNDOFF:
            args = tuple(map(_underflowed, args))
        results = func(*args, **kwargs)
        # A sum's terms may cancel, so its error goes by their size.
        sums = name in _ADDING_UP
        squares = func(*map(_squared, args), **kwargs) if sums else results
        leaves = leaves_of([results])
        unseen: list[Tensor | float] = [0.0] * len(leaves)
        if not sums and name not in _ELEMENTARY and _can_run_again(func, leaves):
            unseen = float32.deviations(func, args, kwargs, results)
        for result, square, deviation in zip(leaves, leaves_of([squares]), unseen, strict=True):
            if not _is_float64(result) or (0 in result.stride() and not result.is_contiguous()):
                continue  # an expanded view cannot be written
            error = self._own_error(result, name, func, args, roundoff)
            if isinstance(deviation, Tensor):
                error = error + deviation
            steps = [self._product_roundoff] if name in PRODUCTS else []
            if name in ("mm", "bmm", "sum"):
                self._sums.appendleft(square.detach())
            if (terms := _terms(name, args, result)) > 1:
                steps.append(FLOAT32_ROUNDOFF * math.sqrt(terms))
            if name in PRODUCTS and self._is_coarse and terms * _CUT_PER_TERM > TF32_ROUNDOFF:
                steps.append(terms * _CUT_PER_TERM)
            size = result.abs().maximum(square.abs().sqrt_()) if sums and steps else result
            for step in steps:
                error += size * self._noise(result, step)
            result += error.nan_to_num_(0, 0, 0)
        return results

    def _leaning(self, name: str, args: Any, kwargs: Any, roundoff: float) -> Any:
        first = args[0] if args else None
        if not _is_float64(first):
            return args
        target = kwargs.get("dtype") if name == "_to_copy" else None
        if name in _STEPS or (target and target.itemsize == 1):
            moved = first * (1 + self._lean * max(2 * roundoff, 16 * FLOAT32_ROUNDOFF))
            first = first.where(first == first.round(), moved)
        elif name in _QUOTIENTS or kwargs.get("rounding_mode"):
            quotient = first / args[1]
            moved = first * (1 + self._lean * max(2 * roundoff, 16 * FLOAT32_ROUNDOFF))
            is_close = (moved / args[1]).floor() != quotient.floor()
            first = moved.where(is_close & (quotient != quotient.round()), first)
        elif name == "topk" or (name == "sort" and not kwargs.get("stable")):
            # The order of ties is open. This ramp is far below float32's steps, in any dimension.
            steps = [first.new_ones(size).cumsum(0) / size for size in first.shape or [1]]
            ramp = torch.stack(torch.meshgrid(steps, indexing="ij")).sum(0).reshape(first.shape)
            first = first + self._lean * ramp * 2.0**-30 * first.abs().clamp(1e-30, 1e300)
        return (first, *args[1:])

    def _own_error(
        self, result: Tensor, name: str, func: Any, args: Any, roundoff: float
    ) -> Tensor:
        error = result * self._noise(result, roundoff)
        if name == "sub" and not func._schema.is_mutable:
            # As in exp2(x * log2(e) - max * log2(e)), which rounds before it subtracts.
            error += self._logit_error(abs(args[0]) + abs(args[1]))
        # Small whole numbers are exact in any dtype, and may be on their way to an integer.
        error.masked_fill_(result == result.round().clamp_(-1 / roundoff, 1 / roundoff), 0)
        if name in ("add", "sub") and not func._schema.is_mutable and _is_float64(args[0]):
            error += self._cancelled(result, args[0], name) * self._noise(result, roundoff)
        if "upsample" in name and "nearest" not in name:
            # A position is rounded, and the weights of its neighbours are what follows the point.
            plane = args[0].flatten(2).square().mean(2).maximum(result.flatten(2).square().mean(2))
            size = plane.sqrt().reshape(*plane.shape, *[1] * (result.dim() - 2))
            longest = max((result if name.endswith("backward") else args[0]).shape[2:])
            error += size * self._noise(result, FLOAT32_ROUNDOFF * longest)
        if name in _THROUGH_ONE:
            error += self._noise(result, 2 * FLOAT32_ROUNDOFF)
        return error

    def _displaced(self, args: Any, place: int, roundoff: float) -> Any:
        """A grid's coordinates run from -1 to 1, and are rounded next to 1 on the way to pixels."""
        grid = args[place] + (args[place].abs() + 1) * 2 * roundoff * self._lean
        return (*args[:place], grid, *args[place + 1 :])

    def _cancelled(self, result: Tensor, term: Tensor, name: str) -> Tensor:
        """Terms that cancel exactly here are one number, which a kernel may compute in two ways."""
        # In a difference, a few zeros are the usual thing: x - max(x) has one in each row.
        gone = result == 0 if name == "add" else ~result.any()
        return term * (gone & (term != term.round()))

    def _recomputed(self, product: Tensor, roundoff: float) -> Tensor | float:
        """How far a second way to compute `product` may lie from the first."""
        square = next((s for s in self._sums if s.numel() == product.numel()), None)
        if square is None:
            return 0.0
        size = square.sqrt().reshape(product.shape).nan_to_num(0, 0)
        return size * self._noise(product, max(roundoff, self._product_roundoff))

    def _logit_error(self, logits: Tensor) -> Tensor:
        size = logits.detach().abs().nan_to_num(0).clamp(max=_GREATEST_LOGIT)
        return size * self._noise(logits, FLOAT32_ROUNDOFF)

    def _noise(self, like: Tensor, size: float) -> Tensor:
        noise = torch.empty(like.shape, dtype=torch.float32, device=self._device)
        noise.uniform_(-size, size, generator=self._generator)
        return noise if like.device == self._device else noise.to(like.device)


@cache
def _name(func: Any) -> str:
    return str(func.overloadpacket.__name__.removesuffix("_"))


def _is_float64(value: object) -> TypeGuard[Tensor]:
    """And holds data: autograd has tensors of zeros with no memory behind them."""
    is_one = isinstance(value, Tensor) and value.dtype == torch.float64
    return is_one and value.numel() > 0 and not value._is_zerotensor()  # type: ignore[attr-defined]


def _can_run_again(func: Any, results: list[Any]) -> bool:
    is_random = torch.Tag.nondeterministic_seeded in func.tags
    return not (func._schema.is_mutable or is_random) and any(map(_is_float64, results))


def _underflowed(value: Any) -> Any:
    """As a factor in float16, whose least step is a fixed one. Like terms all lose alike."""
    return (value / _FLOAT16_STEP).round() * _FLOAT16_STEP if _is_float64(value) else value


def _squared(value: Any) -> Any:
    """A new tensor in any case, as the op may write to it."""
    if not isinstance(value, Tensor):
        return value
    return value.square() if value.is_floating_point() else value.clone()


def _terms(name: str, args: Any, result: Tensor) -> int:
    """About how many numbers add up to each element of the result."""
    first = args[0] if args and isinstance(args[0], Tensor) else result
    if name in _SCATTERS:
        return max(2, *(arg.numel() // result.numel() for arg in args if isinstance(arg, Tensor)))
    if name == "cumsum":
        return int(first.shape[args[1]]) if first.dim() else 1
    if name == "convolution":
        return int(args[1].numel() // result.shape[1])
    if name == "convolution_backward":  # every product of the forward pass goes into each gradient
        return int(first.numel() * args[2][0].numel() // result.numel())
    return first.shape[-1] if name in PRODUCTS else first.numel() // result.numel()


def _by_address(values: list[Any]) -> dict[int, Tensor]:
    return {
        leaf.untyped_storage()._cdata: leaf
        for leaf in leaves_of(values)
        if isinstance(leaf, Tensor) and leaf.layout is torch.strided
    }
