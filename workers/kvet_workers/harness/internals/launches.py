"""Sees each launch of a Triton kernel, on a GPU or in the interpreter."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from triton.runtime.cache import triton_key
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

from kvet_workers.harness import places
from kvet_workers.harness.internals.patching import patched


@dataclass
class Launch:
    kernel: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    grid: Any
    caller: tuple[str, int] | None
    run: Callable[..., Any]

    def proceed(self) -> Any:
        return self.run(self.kernel, *self.args, grid=self.grid, warmup=False, **self.kwargs)

    @property
    def name(self) -> str:
        return str(self.kernel.fn.__name__)

    @property
    def site(self) -> places.Place | None:
        return places.place(*self.caller) if self.caller else None

    @property
    def definition(self) -> places.Place | None:
        return places.definition(self.kernel.fn)

    @property
    def interpreted(self) -> bool:
        return isinstance(self.kernel, InterpretedFunction)

    @cached_property
    def arguments(self) -> dict[str, Any]:
        return bound_arguments(self.kernel, self.args, self.kwargs)

    @property
    def constants(self) -> dict[str, Any]:
        """The `constexpr` arguments. Each new value is a new compilation."""
        notes = self.kernel.fn.__annotations__
        return {n: v for n, v in self.arguments.items() if "constexpr" in str(notes.get(n))}


def bound_arguments(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """By parameter, without options such as `num_warps`."""
    named = {name: value for name, value in kwargs.items() if name in kernel.arg_names}
    bound = inspect.signature(kernel.fn).bind(*args, **named)
    bound.apply_defaults()
    return dict(bound.arguments)


@contextmanager
def intercepting(handle: Callable[[Launch], Any]) -> Iterator[None]:
    """Gives each launch to `handle`, which may `proceed` with it."""

    def replacement(original: Callable[..., Any]) -> Callable[..., Any]:
        def run(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
            if warmup:
                return original(kernel, *args, grid=grid, warmup=True, **kwargs)
            frame = places.calling_frame()
            caller = (frame.f_code.co_filename, frame.f_lineno) if frame else None
            return handle(Launch(kernel, args, kwargs, grid, caller, original))

        return run

    with ExitStack() as stack:
        for kind in (JITFunction, InterpretedFunction):
            stack.enter_context(patched(kind, run=replacement(kind.run)))
        yield


def hash_triton() -> None:
    """Triton hashes its whole installation before a process's first compilation."""
    triton_key()
