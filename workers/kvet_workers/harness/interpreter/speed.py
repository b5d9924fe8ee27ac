"""Spares the interpreter what it would work out anew for each operation: most of it is types."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime import interpreter

from kvet_workers.harness.hooks.patching import patched


@contextmanager
def hastened() -> Iterator[None]:
    builder = interpreter.interpreter_builder
    options = copy.copy(builder.options)
    # These checks act only in Triton's debug mode, but double the cost of integer arithmetic.
    object.__setattr__(options, "sanitize_overflow", False)
    broadcast = _unless_alike(TritonSemantic.broadcast_impl_value)
    with (
        patched(builder, options=options),
        patched(interpreter, _get_np_dtype=_numpy_dtypes(interpreter._get_np_dtype)),
        patched(tl.block_type, __init__=_block_types(tl.block_type.__init__)),
        patched(tl.tensor, __init__=_tensors(tl.tensor.__init__)),
        patched(TritonSemantic, broadcast_impl_value=broadcast),
    ):
        yield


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


def _unless_alike(broadcast: Callable[..., Any]) -> Callable[..., Any]:
    def if_needed(semantic: Any, left: Any, right: Any) -> Any:
        alike = _sizes(left) == _sizes(right)
        return (left, right) if alike else broadcast(semantic, left, right)

    return if_needed


def _sizes(tensor: Any) -> Any:
    return tensor.type.shape.values if tensor.type.is_block() else []
