"""Mends the interpreter's arithmetic: bfloat16 and comparisons."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

from kvet_workers.harness.hooks.patching import added, patched

# As arrays: NumPy takes longer to convert a number than to compute a block.
_SHIFT, _BELOW_HALF, _ONE = (np.array(number, np.uint32) for number in (16, 0x7FFF, 1))


def widen(value: Any) -> Any:
    """The interpreter keeps a bfloat16 as its bits in a uint16, and computes on those."""
    if not isinstance(value, TensorHandle) or value.dtype.scalar.name != "bf16":
        return value
    return TensorHandle((value.data.astype(np.uint32) << _SHIFT).view(np.float32), tl.float32)


def narrow(handle: Any) -> Any:
    """To bfloat16, rounding to the nearest and ties to even."""
    floats = np.ascontiguousarray(handle.data, dtype=np.float32)
    bits = floats.view(np.uint32)
    rounded = ((bits + _BELOW_HALF + ((bits >> _SHIFT) & _ONE)) >> _SHIFT).astype(np.uint16)
    rounded[np.isnan(floats)] = 0x7FC0
    return TensorHandle(rounded, tl.bfloat16)


@contextmanager
def mended() -> Iterator[None]:
    builder = interpreter.interpreter_builder
    arithmetic = ("binary_op", "ternary_op", "unary_op", "create_fma", "create_dot")
    with ExitStack() as stack:
        for patch in (
            patched(builder, **{name: _in_float32(getattr(builder, name)) for name in arithmetic}),
            patched(
                builder,
                cast_impl=_cast(builder.cast_impl),
                create_fp_to_fp=_cast(builder.create_fp_to_fp),
                create_atomic_rmw=_atomic(builder.create_atomic_rmw),
            ),
            added(builder, get_bf16=lambda value: narrow(builder.get_fp32(value))),
            patched(interpreter.ReduceOps, apply_impl=_reduce(interpreter.ReduceOps.apply_impl)),
            patched(interpreter.ScanOps, apply_impl=_reduce(interpreter.ScanOps.apply_impl)),
        ):
            stack.enter_context(patch)
        yield


def _in_float32(operation: Callable[..., Any]) -> Callable[..., Any]:
    def compute(*args: Any) -> Any:
        last = ""
        for arg in args:
            if type(arg) is TensorHandle:
                last = arg.dtype.name
                if last == "bf16":
                    args = tuple(map(widen, args))
        result = operation(*args)
        if result.data.dtype.kind == "b":
            return TensorHandle(result.data, tl.int1)  # not the operands' dtype
        return narrow(result) if last == "bf16" else result

    return compute


def _cast(original: Callable[..., Any]) -> Callable[..., Any]:
    def cast(source: Any, target: Any, *rounding: Any) -> Any:
        if "bf16" not in (source.dtype.scalar.name, target.scalar.name):
            return original(source, target, *rounding)
        source = widen(source)
        if target.scalar.is_fp8() or source.dtype.scalar.is_fp8() or "RTZ" in str(rounding):
            return original(source, target, *rounding)
        if target.scalar == tl.bfloat16:
            return narrow(source)
        return TensorHandle(source.data.astype(interpreter._get_np_dtype(target)), target.scalar)

    return cast


def _atomic(original: Callable[..., Any]) -> Callable[..., Any]:
    def atomic(operation: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        if value.dtype.scalar != tl.bfloat16:
            return original(operation, pointers, value, mask, *rest)
        # Triton has no other bfloat16 atomic than add. Lanes may share an address.
        memory, old = interpreter._interpreter, np.zeros(value.data.size, np.uint16)
        addresses, terms = pointers.data.flatten(), widen(value).data.flatten()
        waiting = np.flatnonzero(mask.data)
        while waiting.size:
            first = np.unique(addresses[waiting], return_index=True)[1]
            lanes, waiting = waiting[first], np.delete(waiting, first)
            every = np.ones(lanes.size, bool)
            old[lanes] = memory.load(addresses[lanes], every, old[lanes], old.dtype)
            total = widen(TensorHandle(old[lanes], tl.bfloat16)).data + terms[lanes]
            memory.store(addresses[lanes], narrow(TensorHandle(total, tl.float32)).data, every)
        return TensorHandle(old.reshape(value.data.shape), tl.bfloat16)

    return atomic


def _reduce(original: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy adds halves one after another, which loses far more than a GPU's tree does."""

    def reduce(operation: Any, inputs: tuple[Any, ...]) -> Any:
        semantic = interpreter.interpreter_semantic
        if not any(value.dtype in (tl.float16, tl.bfloat16) for value in inputs):
            return original(operation, inputs)
        wide = [semantic.cast(v, tl.float32) if v.dtype.is_floating() else v for v in inputs]
        results = original(operation, tuple(wide))
        results = results if isinstance(results, list | tuple) else [results]
        return [semantic.cast(r, v.dtype) for r, v in zip(results, inputs, strict=True)]

    return reduce
