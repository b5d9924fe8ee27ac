"""Runs kernels in Triton's interpreter as a GPU would run them.

As it comes, the interpreter leaves float arguments and loop counters as Python numbers, ignores
type annotations and grid limits, reads `a and b` on blocks as `b`, refuses some precisions of a
`dot`, and prepares the language again on every call of a helper. None of that may become a finding
against a kernel.
"""

import ast
import builtins
import dataclasses
import inspect
import itertools
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, reduce
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton import knobs
from triton.backends.nvidia.compiler import CUDAOptions
from triton.runtime import interpreter, jit
from triton.runtime.interpreter import InterpretedFunction, TensorHandle
from triton.runtime.interpreter import interpreter_builder as builder
from triton.runtime.interpreter import interpreter_semantic as semantic

from kvet_workers.harness import watchdog
from kvet_workers.harness.hooks.launches import bound_arguments, interpreter_in_charge
from kvet_workers.harness.hooks.patching import added, patched
from kvet_workers.harness.interpreter import libdevice_functions, scripts
from kvet_workers.harness.interpreter.front_end import FrontEnd
from kvet_workers.harness.interpreter.language import Language

GRID_LIMITS = (2**31 - 1, 65535, 65535)
# A long loop is slow here, and no hang. One that goes on past this many steps may be.
HONEST_LOOP_STEPS = 2**12 + 1


class LaunchError(Exception):
    """CUDA would refuse this launch."""


class StaticAssertion(AssertionError):
    """The compiler would refuse this kernel."""


@contextmanager
def interpreting() -> Iterator[None]:
    ours, rewriter = Interpreter(), interpreter.FunctionRewriter
    # A candidate's own `torch.compile` must not trace us.
    run = torch.compiler.disable(lambda *args, **kwargs: ours.run(*args, **kwargs))
    launching = {"run": run, "__call__": lambda *args, **kwargs: ours.call(*args, **kwargs)}
    precisions = CUDAOptions.allowed_dot_input_precisions
    options = dataclasses.replace(builder.options, allowed_dot_input_precisions=precisions)
    with (
        added(jit.KernelInterface, kvet_interpreter=ours),
        patched(builder, options=options),
        patched(rewriter, ast_transformer=_BlockLogic(rewriter.ast_transformer)),
        patched(InterpretedFunction, **launching),
        # These are for a process in which TRITON_INTERPRET was not set when Triton was imported.
        patched(jit.JITFunction, **launching),
        added(jit.JITFunction, __get__=_as_method),
        knobs.runtime.scope(),
    ):
        knobs.runtime.interpret = True
        yield


def launches_so_far() -> int:
    return ours.launches if (ours := interpreter_in_charge()) else 0


class Interpreter:
    """Lasts as long as its patches: what it prepares holds copies of globals, which may change."""

    def __init__(self) -> None:
        self.launches = 0
        self.before_program: Callable[[], None] = lambda: None
        self.in_long_loop: Callable[[int], None] = lambda steps: None  # of that loop in all
        self.loop_steps = 0  # of the running program
        self.last_first = False  # the order of a launch's programs
        self.front_end = FrontEnd()
        self._prepared = cache(_prepared)
        self._languages, self._methods = cache(_language), dict(vars(builder))

    @property
    def _watched(self) -> frozenset[str]:
        """The builder's methods that scripts might pass by, had they not been replaced."""
        replaced = (n for n, method in vars(builder).items() if method is not self._methods.get(n))
        return scripts.PASSED_BY.intersection(replaced)

    def execute(
        self, kernel: Any, arguments: dict[str, Any], grid: Any, tags: dict[str, int]
    ) -> None:
        """Runs every program in turn. `tags` are added to the addresses of the arguments named."""
        sizes = [int(size) for size in (grid(arguments) if callable(grid) else grid)]
        sizes += [1] * (3 - len(sizes))
        for axis, (size, limit) in enumerate(zip(sizes, GRID_LIMITS, strict=True)):
            if size > limit:
                raise LaunchError(f"grid axis {axis} has {size:,} programs; CUDA allows {limit:,}")
        self.launches += 1
        function = self._prepared(kernel.fn)
        with self._languages(self._watched).in_force():
            notes = kernel.fn.__annotations__
            backed = {n: v if n in tags else _backed(v) for n, v in arguments.items()}
            values = {name: _argument(value, notes.get(name)) for name, value in backed.items()}
            for name, tag in tags.items():
                handle = values[name].handle
                getattr(handle, "base", handle).data += np.uint64(tag)  # a descriptor has a base
            builder.set_grid_dim(*sizes)
            with np.errstate(all="ignore"):
                axes = (range(size)[:: -1 if self.last_first else 1] for size in reversed(sizes))
                for z, y, x in itertools.product(*axes):
                    builder.set_grid_idx(x, y, z)
                    watchdog.progress()
                    self.loop_steps = 0
                    self.before_program()
                    function(**values)

    def run(self, kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
        if warmup:
            raise NotImplementedError("the interpreter cannot compile a kernel ahead of its launch")
        for hook in kernel.pre_run_hooks:
            hook(*args, **kwargs)
        arguments = bound_arguments(kernel, args, kwargs)
        self.front_end.check(kernel, {**kwargs, **arguments})
        self.execute(kernel, arguments, grid, {})

    def call(self, helper: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._prepared(helper.fn)(*args, **kwargs)


def _language(watched: frozenset[str]) -> Language:
    index = (tl.tensor, "__index__", lambda value: int(value.handle.data.item()))
    return Language([(tl, "range", _range), (tl, "static_assert", _static_assert), index], watched)


def _as_method(helper: Any, owner: Any, _: Any = None) -> Any:
    return types.MethodType(helper, owner) if isinstance(owner, tl.tensor) else helper


def _backed(value: Any) -> Any:
    """A load that nothing uses is not dropped here, and must not hit an empty tensor's null."""
    is_null = isinstance(value, torch.Tensor) and not value.numel()
    return torch.from_numpy(np.zeros(2**16, np.uint8)).view(value.dtype) if is_null else value


def _argument(value: Any, annotation: Any) -> Any:
    declared = jit._normalize_ty(annotation) if annotation is not None else ""
    if declared == "constexpr":
        return value
    if isinstance(value, bool | float):
        dtype = tl.float64 if declared == "fp64" else tl.float32
        return semantic.scalar_constant(value, tl.int1 if isinstance(value, bool) else dtype)
    if isinstance(value, int):
        dtype = tl.int32 if -(2**31) <= value < 2**31 else tl.int64
        if declared in ("i32", "i64", "u32", "u64", "fp32", "fp64"):
            dtype = tl.str_to_ty(declared, None)
        return semantic.scalar_constant(value, dtype)
    if type(value) is torch.Tensor:
        pointer = _pointer_to(value.dtype)
        return tl.tensor(TensorHandle(np.array([value.data_ptr()], np.uint64), pointer), pointer)
    return interpreter._implicit_cvt(value)


@cache
def _pointer_to(dtype: torch.dtype) -> Any:
    return interpreter._implicit_cvt(torch.from_numpy(np.zeros(16, np.uint8)).view(dtype)).type


def _prepared(plain: Any) -> Callable[..., Any]:
    """The kernel's function, seeing its closure and Triton's meaning of Python's built-ins."""
    # Triton's rewriting adds its own names to a function's globals, so it gets a copy.
    twin = types.FunctionType(
        plain.__code__, dict(plain.__globals__), None, plain.__defaults__, plain.__closure__
    )
    function = interpreter.FunctionRewriter(twin).rewrite_ast()
    closure = inspect.getclosurevars(plain).nonlocals
    meanings = {"range": _range, "min": _extreme("min"), "max": _extreme("max"), "_logic": _logic}
    names = {**meanings, **function.__globals__, **closure}
    for name, value in names.items():
        if inspect.isfunction(value):  # perhaps Triton's, imported by its bare name
            value = libdevice_functions.replaced(value)
            names[name] = _looked_up_late(value) if tl.core.is_builtin(value) else value
    prepared = types.FunctionType(function.__code__, names, None, function.__defaults__)
    prepared.__kwdefaults__ = function.__kwdefaults__
    return prepared


def _looked_up_late(builtin: Any) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        owner = next((m for m in (tl, tl.math, tl.core) if hasattr(m, builtin.__name__)), None)
        if owner is None:
            return builtin(*args, **kwargs, _semantic=semantic)
        return getattr(owner, builtin.__name__)(*args, **kwargs)

    return call


def _range(arg1: Any, arg2: Any = None, step: Any = None, *_: Any, **__: Any) -> Iterator[Any]:
    bounds = [0, arg1] if arg2 is None else [arg1, arg2]
    bounds.append(1 if step is None else step)
    wide = any(semantic.to_tensor(bound).dtype.primitive_bitwidth > 32 for bound in bounds)
    dtype, storage = (tl.int64, np.int64) if wide else (tl.int32, np.int32)
    ours = interpreter_in_charge()
    for counter in (steps := range(*bounds)):
        ours.loop_steps += 1
        if ours.loop_steps <= HONEST_LOOP_STEPS:
            watchdog.progress()
        else:
            ours.in_long_loop(len(steps))
        yield tl.tensor(TensorHandle(np.array([counter], storage), dtype), dtype)


def _static_assert(condition: Any, msg: str = "") -> None:
    if not condition:
        raise StaticAssertion(msg)


def _extreme(name: str) -> Callable[..., Any]:
    def extreme(*values: Any, **_: Any) -> Any:
        if any(isinstance(value, tl.tensor) for value in values):
            return reduce(getattr(tl, f"{name}imum"), values)
        return getattr(builtins, name)(*values)

    return extreme


def _logic(operator: str, left: Any, right: Callable[[], Any]) -> Any:
    is_block = isinstance(left, tl.tensor) and left.type.is_block()
    if operator == "Not":
        return semantic.not_(left) if is_block else not left
    if is_block:
        combine = semantic.logical_and if operator == "And" else semantic.logical_or
        return combine(left, semantic.to_tensor(right()))
    return (left and right()) if operator == "And" else (left or right())


class _BlockLogic(ast.NodeTransformer):
    """Turns `and`, `or` and `not` into calls of `_logic`, then applies Triton's own rewriting."""

    def __init__(self, then: ast.NodeTransformer) -> None:
        self._then = then

    def visit_Module(self, node: ast.Module) -> Any:
        return self._then.visit(self.generic_visit(node))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        return reduce(lambda left, right: self._call(node, left, right), node.values)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        is_not = isinstance(node.op, ast.Not)
        return self._call(node, node.operand, ast.Constant(None)) if is_not else node

    def _call(self, node: ast.BoolOp | ast.UnaryOp, left: ast.expr, right: ast.expr) -> ast.expr:
        later = ast.Lambda(ast.arguments([], [], None, [], [], None, []), right)
        operator = ast.Constant(type(node.op).__name__)
        call = ast.Call(ast.Name("_logic", ast.Load()), [operator, left, later], [])
        return ast.copy_location(call, node)
