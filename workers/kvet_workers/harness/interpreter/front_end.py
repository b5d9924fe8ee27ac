"""Gives a launch to the front end of Triton's compiler, which needs no GPU.

The interpreter runs any Python: `break`, plain globals, a variable whose type changes in a loop.
"""

import inspect
import traceback
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from types import FrameType
from typing import Any

import torch
import triton.language as tl
from triton import knobs
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, code_generator, make_backend
from triton.compiler.code_generator import CodeGenerator
from triton.compiler.errors import CompilationError
from triton.language.extra.cuda import libdevice
from triton.runtime import jit
from triton.runtime.interpreter import InterpretedFunction

from kvet_workers.harness import interpreter, places
from kvet_workers.harness.hooks.patching import MissingTarget, added, patched
from kvet_workers.harness.hooks.users_view import torch_as_a_plain_module

# Newer than the stand-in card, so that fp8 and tensor descriptors exist.
_TARGET = GPUTarget("cuda", 90, 32)
# Neither decides what compiles. The first adds code, and Triton 3.9 warns without the second.
_OPTIONS = {"sanitize_overflow": False, "enable_fp_fusion": True}
_REAL_LIBDEVICE = {name: value for name, value in vars(libdevice).items() if callable(value)}
INTERPRETER = (InterpretedFunction.__module__, interpreter.__name__)  # Triton's, and our part


class FrontEnd:
    def __init__(self) -> None:
        self._compiled: dict[tuple[Any, str], str] = {}  # with its TTIR, once that was asked for
        self._checked: set[Hashable] = set()  # launches, which repeat far more often still
        self._methods = _hidden_methods()
        self._twin = cache(lambda own: jit.JITFunction(own.fn, **own.kwargs))
        self._binder = cache(
            lambda f: jit.create_function_from_signature(f.signature, f.params, self._backend)
        )

    @cached_property
    def _backend(self) -> Any:
        return make_backend(_TARGET)

    def check(self, kernel: Any, arguments: dict[str, Any]) -> None:
        """Raises what a GPU's first launch would, unless the interpreter may be the cause.

        `arguments` may hold options such as `num_warps`.
        """
        is_built_in = str(kernel.fn.__module__).startswith("kvet_kernels.")
        if is_built_in or not places.short_name(kernel.fn.__code__.co_filename):
            return
        # Triton's own interpreter leaves the language patched once it has called a helper.
        if not tl.core.is_builtin(tl.core.load):
            return
        if (launch := _told_apart(kernel, arguments)) in self._checked:
            return
        try:
            self._compile(kernel, arguments)
            self._checked.update([launch] if launch else [])
        except Exception as error:
            if isinstance(error, MissingTarget) or _is_the_kernel_s(error):
                raise

    def ttir(self, kernel: Any, arguments: dict[str, Any]) -> str:
        """After the first passes, which drop unused code. Empty if it cannot be had."""
        with suppress(Exception):
            return self._compile(kernel, arguments, optimise=True)
        return ""

    def _compile(self, kernel: Any, arguments: dict[str, Any], optimise: bool = False) -> str:
        function, backend = self._compilable(kernel), self._backend
        kwargs = {name: self._compilable(value) for name, value in arguments.items()}
        kwargs |= _OPTIONS
        with self._as_on_a_gpu():
            bound = self._binder(function)(**kwargs)
            parsed, signature, constants, _hints = function._pack_args(backend, kwargs, *bound)
            specialisation = function, repr((signature, constants))
            if (known := self._compiled.get(specialisation)) or (known == "" and not optimise):
                return known
            context = ir.context()
            ir.load_dialects(context)
            backend.load_dialects(context)
            codegen = backend.get_codegen_implementation(parsed)
            source = ASTSource(function, signature, constants)
            with patched(libdevice, **_REAL_LIBDEVICE):  # so many that it must not be every time
                module = source.make_ir(_TARGET, parsed, codegen, backend.get_module_map(), context)
            ttir = str(backend.make_ttir(module, {}, parsed, _TARGET.arch)) if optimise else ""
            self._compiled[specialisation] = ttir
            return ttir

    @contextmanager
    def _as_on_a_gpu(self) -> Iterator[None]:
        """Undoes what interpreting does to the language, and makes its functions compilable."""
        call = CodeGenerator.call_JitFunction

        def call_compilable(generator: Any, helper: Any, *args: Any, **kwargs: Any) -> Any:
            return call(generator, self._compilable(helper), *args, **kwargs)

        with (
            knobs.runtime.scope(),
            torch_as_a_plain_module(),
            patched(tl.tensor, **self._methods),
            added(jit.JITFunction, __get__=lambda helper, *_: helper),
            # The real key is slow, and would stay on the author's function with our patches in it.
            patched(jit.JITCallable, cache_key=property(lambda helper: str(id(helper)))),
            added(
                InterpretedFunction, __getattr__=lambda own, name: getattr(self._twin(own), name)
            ),
            patched(CodeGenerator, call_JitFunction=call_compilable),
            patched(
                code_generator,
                JITFunction=(jit.JITFunction, InterpretedFunction),
                JITCallable=(jit.JITCallable, InterpretedFunction),
            ),
        ):
            knobs.runtime.interpret = False
            yield

    def _compilable(self, value: Any) -> Any:
        return self._twin(value) if isinstance(value, InterpretedFunction) else value


def _told_apart(kernel: Any, arguments: dict[str, Any]) -> Hashable:
    """All of a launch that decides what compiles. None if an argument is not a simple one."""
    forms: list[Hashable] = []
    for name, value in arguments.items():
        if type(value) is torch.Tensor:
            forms.append((name, value.dtype))
        elif type(value) in (int, float, bool, str, type(None), tl.dtype):
            forms.append((name, repr(value)))
        else:
            return None
    return kernel.fn, *forms


def lost_method(error: BaseException) -> bool:
    """An aggregate that is defined while Triton interprets is left without its jit methods."""
    return isinstance(error, AttributeError) and hasattr(error.obj, "__triton_aggregate__")


def _is_the_kernel_s(error: BaseException) -> bool:
    if not isinstance(error, CompilationError):
        return "error encountered during parsing" in str(error)  # from the IR's verifier
    link: BaseException | None = error
    while link := link and link.__context__:
        frames = (frame for frame, _ in traceback.walk_tb(link.__traceback__))
        if lost_method(link) or any(map(_interprets, frames)):
            return False
    return True


def _interprets(frame: FrameType) -> bool:
    return places.runs_in(frame, *INTERPRETER) and not places.runs_in(frame, __name__)


def _hidden_methods() -> dict[str, Any]:
    """With TRITON_INTERPRET, `x.sum` and its kin are wrappers that hide their Triton function."""
    wrappers = {n: f for n, f in vars(tl.tensor).items() if inspect.isfunction(f) and f.__closure__}
    inner = {name: inspect.getclosurevars(f).nonlocals.get("fn") for name, f in wrappers.items()}
    return {name: f for name, f in inner.items() if isinstance(f, InterpretedFunction)}
