"""libdevice in NumPy. The interpreter has none of it."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

from kvet_workers.harness.hooks.patching import patched
from kvet_workers.harness.interpreter.numbers import narrow, widen

Function = Callable[..., Any]


def _round(x: Any) -> Any:
    """Halves go away from zero. Adding 0.5 first would round the float just below it up."""
    whole = np.trunc(x)
    return np.copysign(np.abs(whole) + (np.abs(x - whole) >= 0.5), x)


def _to_integer(rounded: Function, dtype: Any) -> Function:
    """Saturates, as a GPU's conversions do."""
    limits = np.iinfo(dtype)

    def convert(x: Any) -> Any:
        whole = np.maximum(np.nan_to_num(rounded(x).astype(np.float64)), limits.min)
        return np.where(whole >= limits.max, dtype(limits.max), whole.astype(dtype))

    return convert


def _from_torch(function: Function) -> Function:
    return lambda x: function(torch.from_numpy(x.astype(np.float64))).numpy()


_ROUNDINGS: dict[str, Function] = {"rn": np.rint, "rz": np.trunc, "rd": np.floor, "ru": np.ceil}
_SAME_NAME = (
    "abs cbrt ceil copysign cos cosh exp exp2 expm1 floor fmod hypot isinf isnan ldexp log log10 "
    "log1p log2 nextafter rint sin sinh sqrt tan tanh trunc"
).split()
_FUNCTIONS: dict[str, Function] = {
    **{name: getattr(np, name) for name in _SAME_NAME},
    **{f"a{n}": getattr(np, f"arc{n}") for n in "cos cosh sin sinh tan tan2 tanh".split()},
    **{f"fast_{n}f": getattr(np, n) for n in "cos divide exp log log10 log2 sin tan tanh".split()},
    **{f"float2int_{mode}": _to_integer(how, np.int32) for mode, how in _ROUNDINGS.items()},
    **{f"float2ll_{mode}": _to_integer(how, np.int64) for mode, how in _ROUNDINGS.items()},
    **dict.fromkeys(("pow", "fast_powf"), np.power),
    **dict.fromkeys(("exp10", "fast_exp10f"), lambda x: 10.0 ** x.astype(np.float64)),
    **dict.fromkeys(("rsqrt", "rsqrt_rn"), lambda x: 1 / np.sqrt(x.astype(np.float64))),
    **dict.fromkeys(("fma", "fma_rn"), lambda x, y, z: x.astype(np.float64) * y + z),
    **dict.fromkeys(("finitef", "isfinited"), np.isfinite),
    "add_rn": np.add,
    "sub_rn": np.subtract,
    "mul_rn": np.multiply,
    "div_rn": np.divide,
    "rcp_rn": np.reciprocal,
    "sqrt_rn": np.sqrt,
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "erfinv": _from_torch(torch.erfinv),
    "lgamma": _from_torch(torch.lgamma),
    "nearbyint": np.rint,
    "round": _round,
    "llrint": _to_integer(np.rint, np.int64),
    "llround": _to_integer(_round, np.int64),
    "signbit": lambda x: np.signbit(x).astype(np.int32),
    "saturatef": lambda x: np.clip(np.nan_to_num(x), 0, 1),
}
# Any other result has the type of the first argument.
_RESULTS = {"bool": tl.int1, "int32": tl.int32, "int64": tl.int64}


@contextmanager
def mended() -> Iterator[None]:
    names = [n for n, value in vars(libdevice).items() if callable(value) and n[0] != "_"]
    functions = {name: _in_numpy(name) for name in names}
    for_cuda = {name: functions[name] for name in names if hasattr(cuda_libdevice, name)}
    with patched(libdevice, **functions), patched(cuda_libdevice, **for_cuda):
        yield


def replaced(function: Any) -> Any:
    """Ours for one of libdevice's that was imported by its bare name before the mending."""
    is_libdevice = function.__module__ in (libdevice.__name__, cuda_libdevice.__name__)
    return _in_numpy(function.__name__) if is_libdevice else function


def computed(name: str, *handles: Any) -> Any:
    data = np.asarray(_FUNCTIONS[name](*(widen(handle).data for handle in handles)))
    dtype = _RESULTS.get(data.dtype.name, handles[0].dtype.scalar)
    if dtype == tl.bfloat16:
        return narrow(TensorHandle(data.astype(np.float32), tl.float32))
    return TensorHandle(data.astype(interpreter._get_np_dtype(dtype)), dtype)


def _in_numpy(name: str) -> Function:
    def function(*args: Any, **_: Any) -> Any:
        if name not in _FUNCTIONS:
            raise NotImplementedError(f"the interpreter has no libdevice.{name}")
        tensors = [interpreter.interpreter_semantic.to_tensor(arg) for arg in args]
        handle = computed(name, *(tensor.handle for tensor in tensors))
        dtype, shape = handle.dtype, list(handle.data.shape)
        is_block = any(tensor.type.is_block() for tensor in tensors)
        return tl.tensor(handle, tl.block_type(dtype, shape) if is_block else dtype)

    # By these the compiler finds the real function for one that was imported by its bare name.
    function.__module__, function.__name__ = libdevice.__name__, name
    return function
