"""Notes which of the candidate's functions run, with Python's own tracing."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import CodeType, FrameType, FunctionType
from typing import Any

import triton.language as tl
from torch import Tensor

from kvet_workers.harness import places
from kvet_workers.harness.hooks.launches import interpreter_in_charge
from kvet_workers.harness.hooks.patching import patched
from kvet_workers.harness.lines.functions import Function, Kind, Variable

MOST_NUMBERS = 16


@contextmanager
def noted(functions: list[Function], launch: Callable[[], int]) -> Iterator[None]:
    """Adds to `functions`. `launch` gives the number of the launch that runs, or will run next."""
    interpreter = interpreter_in_charge()
    prepare, by_code = interpreter._prepared, dict[CodeType, Function]()

    def prepared(plain: Any) -> Any:
        made = prepare(plain)
        if made.__code__ not in by_code and places.short_name(plain.__code__.co_filename):
            by_code[made.__code__] = Function(plain.__code__, made)
        return made

    def on_call(frame: FrameType, _event: str, _arg: Any) -> Any:
        code = frame.f_code
        if not places.short_name(code.co_filename) or code.co_name.startswith("<"):
            return None
        if code not in by_code:
            by_code[code] = Function(code, None, is_host=True)
        by_code[code].launches.add(launch())
        return within

    def within(frame: FrameType, event: str, _arg: Any) -> Any:
        function = by_code[frame.f_code]
        function.lines.add(frame.f_lineno)
        for name, value in frame.f_locals.items() if event == "return" else ():
            if now := _variable(value):
                known = function.variables.get(name)
                now.numbers[:0] = known.numbers[:MOST_NUMBERS] if known else []
                function.variables[name] = now
        return within

    before = sys.gettrace()
    with patched(interpreter, _prepared=prepared):
        sys.settrace(on_call)
        try:
            yield
        finally:
            sys.settrace(before)
    # A frame knows only its code, and not the function that holds it.
    for holder in gc.get_referrers(*(code for code, each in by_code.items() if each.is_host)):
        if isinstance(holder, FunctionType) and holder.__code__ in by_code:
            by_code[holder.__code__].running = holder
    for function in by_code.values():
        with suppress(OSError, SyntaxError, StopIteration):  # it has no source that can be read
            functions += [function] if function.running and function.tree else []


def _variable(value: Any) -> Variable | None:
    value = value.value if isinstance(value, tl.constexpr) else value
    if type(value) in (int, float):
        return Variable("integer" if type(value) is int else "float", (), [value])
    if isinstance(value, Tensor):
        return Variable("tensor" if value.is_contiguous() else "strided tensor", ())
    if not isinstance(value, tl.tensor):
        return None
    if hasattr(value.handle, "block_shape"):
        return Variable("block pointer", tuple(map(int, value.handle.block_shape)))
    dtype, shape = value.dtype, tuple(map(int, value.shape))
    if dtype.is_ptr():
        return Variable("pointer", shape)
    kind: Kind = "mask" if dtype.is_bool() else "integer" if dtype.is_int() else "float"
    return Variable(kind, shape, [] if shape else value.handle.data.ravel().tolist())
