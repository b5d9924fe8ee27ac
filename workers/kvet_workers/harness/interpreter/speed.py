"""Cheaper forms of the interpreter's most frequent steps. Blocks are small, so NumPy is rarely
what takes the time."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import ReduceOps, TensorHandle

from kvet_workers.harness.hooks.patching import patched

_NATIVE = {"int1", "int32", "int64", "fp32"}  # the usual dtypes, for which NumPy needs no mending


@contextmanager
def hastened() -> Iterator[None]:
    builder = interpreter.interpreter_builder
    options = copy.copy(builder.options)
    # These checks act only in Triton's debug mode, but double the cost of integer arithmetic.
    object.__setattr__(options, "sanitize_overflow", False)
    with (
        patched(
            builder,
            options=options,
            binary_op=_plainly(builder.binary_op),
            create_addptr=_add_pointer,
            create_splat=_splat,
            create_broadcast=_broadcast,
            create_expand_dims=_expand_dims,
        ),
        patched(interpreter, _get_np_dtype=_numpy_dtypes(interpreter._get_np_dtype)),
        patched(ReduceOps, generic_reduce=_bitwise_reductions(ReduceOps.generic_reduce)),
        patched(TensorHandle, __init__=_handles(TensorHandle.__init__)),
        patched(tl.block_type, __init__=_block_types(tl.block_type.__init__)),
        patched(tl.tensor, __init__=_tensors(tl.tensor.__init__)),
    ):
        yield


def _plainly(general: Callable[..., Any]) -> Callable[..., Any]:
    def binary_op(left: Any, right: Any, operation: Any) -> Any:
        if left.dtype.name in _NATIVE and left.data.dtype is right.data.dtype:
            result = operation(left.data, right.data)
            if result.dtype is left.data.dtype:
                return TensorHandle(result, left.dtype)
            if result.dtype.kind == "b":
                return TensorHandle(result, tl.int1)
        return general(left, right, operation)

    return binary_op


def _add_pointer(pointers: Any, offsets: Any) -> Any:
    steps = offsets.data.astype(np.uint64)
    steps *= np.uint64(pointers.get_element_ty().itemsize or 1)
    return TensorHandle(pointers.data + steps, pointers.dtype)


def _bitwise_reductions(general: Callable[..., Any]) -> Callable[..., Any]:
    """`tl.sort` and `tl.flip` are made of these, which Triton does element by element."""
    known = [(tl.standard._xor_combine, np.bitwise_xor), (tl.standard._or_combine, np.bitwise_or)]

    def reduce(reduction: Any, inputs: tuple[Any, ...]) -> Any:
        operation = next((ufunc for f, ufunc in known if f is reduction.combine_fn), None)
        if operation is None:
            return general(reduction, inputs)
        [block] = inputs
        data = operation.reduce(block.handle.data, reduction.axis, keepdims=reduction.keep_dims)
        return [reduction.to_tensor(data, block.dtype)]

    return reduce


def _splat(block: Any, value: Any) -> Any:
    data = np.empty(block.shape.values, interpreter._get_np_dtype(value.dtype))
    data[...] = value.data
    return TensorHandle(data, value.dtype.scalar)


def _broadcast(value: Any, shape: Any) -> Any:
    data = np.empty(getattr(shape, "values", shape), value.data.dtype)
    data[...] = value.data
    return TensorHandle(data, value.dtype.scalar)


def _expand_dims(value: Any, axis: int) -> Any:
    shape = value.data.shape
    return TensorHandle(value.data.reshape(*shape[:axis], 1, *shape[axis:]), value.dtype.scalar)


def _handles(initialise: Callable[..., None]) -> Callable[..., None]:
    def unless_plain(handle: Any, data: Any, dtype: Any, *rest: Any) -> None:
        """Triton only checks that the data is no wider than its type. A pointer has 8 bytes."""
        if rest or data.itemsize != getattr(dtype, "itemsize", 8):
            initialise(handle, data, dtype, *rest)
        else:
            handle.data, handle.dtype, handle.attr = data, dtype, {}

    return unless_plain


def _numpy_dtypes(look_up: Callable[[Any], Any]) -> Callable[[Any], Any]:
    known: dict[str, Any] = {}

    def remembered(dtype: Any) -> Any:
        name = dtype.scalar.name
        if name not in known:
            known[name] = look_up(dtype)
        return known[name]

    return remembered


def _block_types(initialise: Callable[..., None]) -> Callable[..., None]:
    known: dict[tuple[Any, ...], dict[str, Any]] = {}

    def remembered(block: Any, element_ty: Any, shape: Any) -> None:
        sizes = getattr(shape, "values", shape)
        if not isinstance(sizes, list | tuple) or any(type(size) is not int for size in sizes):
            initialise(block, element_ty, shape)
        elif (key := (element_ty.name, *sizes)) in known:
            vars(block).update(known[key])
        else:
            initialise(block, element_ty, shape)
            known[key] = dict(vars(block))

    return remembered


def _tensors(initialise: Callable[..., None]) -> Callable[..., None]:
    known: dict[str, dict[str, Any]] = {}

    def remembered(tensor: Any, handle: Any, type: Any) -> None:
        if type.name not in known:
            initialise(tensor, None, type)
            known[type.name] = dict(vars(tensor))
        vars(tensor).update(known[type.name], handle=handle)

    return remembered
