"""Reads the exceptions of Triton and PyTorch."""

import dis
import linecache
import re
import textwrap
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager
from types import TracebackType

from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure

from kvet_workers.harness import bounds, interpreter, places
from kvet_workers.harness.hooks.patching import MissingTarget, patched
from kvet_workers.harness.interpreter.execution import LaunchError
from kvet_workers.harness.interpreter.front_end import INTERPRETER, lost_method
from kvet_workers.harness.languages.adapter import usage
from kvet_workers.harness.places import Place, runs_in

_CUDA_FAULTS = (
    "illegal memory access",
    "misaligned address",
    "illegal instruction",
    "device-side assert triggered",
    "unspecified launch failure",
    "invalid program counter",
    "invalid address space",
    "not supported on global/shared address space",
)
_NEEDS_CUDA = (
    "not compiled with cuda",
    "no nvidia driver",
    "no cuda gpus",
    "no cuda-capable device",
    "active drivers",
    "cuda driver",
    "cuda_home",
    "libcuda",
    "with arguments from the 'cpu' backend",
    "does not have a kernel registered for cpu",
    "dummy base class",
    "'torch._c' has no attribute '_cuda",
    "expected a cuda device",
)
# Helpers whose one job is to raise on their caller's behalf.
_BLOCK_TOO_LARGE = "exceeds triton maximum tensor numel"
_CHECKS = {"_check", "_check_with", "_check_value", "_check_type", "_assert", "_static_assert"}


def chain(error: BaseException | None) -> Iterator[BaseException]:
    """An exception, then those that led to it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def summary(error: BaseException) -> str:
    compiling = [link for link in chain(error) if isinstance(link, CompilationError)]
    text = (compiling[-1].error_message if compiling else None) or str(error)
    text = reading.message if (reading := usage().read(error)) else text
    paragraph = " ".join(text.strip().split("\n\n")[0].split())
    paragraph = paragraph.split(" Search for `cuda")[0].split(" CUDA kernel errors might")[0]
    return f"{type(error).__name__}: {paragraph[:600]}".removesuffix(": ")


def location(error: BaseException) -> Place | None:
    """The innermost line of the candidate's that an exception points to."""
    for link in reversed(list(chain(error))):
        if (reading := usage().read(link)) and reading.location:
            return reading.location
        if found := _compiled_line(link) or places.innermost(_lines(link)):
            return found
    return None


def is_cuda_fault(error: BaseException) -> bool:
    return any(text in str(link) for link in chain(error) for text in _CUDA_FAULTS)


def is_out_of_memory(error: BaseException) -> bool:
    texts = ("out of memory", "can't allocate memory")
    return isinstance(error, MemoryError) or any(text in str(error) for text in texts)


def needs_cuda(error: BaseException) -> bool:
    return any(text in str(link).lower() for link in chain(error) for text in _NEEDS_CUDA)


def depends_on_data(error: BaseException) -> bool:
    return any("DataDependent" in type(link).__name__ for link in chain(error))


def is_refusal(error: BaseException) -> bool:
    """Whether the candidate itself turned the call down, with `raise` or an assertion."""
    if any(isinstance(link, CompileTimeAssertionFailure) for link in chain(error)):
        return True
    if any(_BLOCK_TOO_LARGE in str(link) for link in chain(error)):
        return True  # a row in one block has this limit, and Triton states it for the candidate
    if (reading := usage().read(error)) and reading.is_refusal:
        return True
    steps = _steps(error)
    checked = False
    while steps and steps[-1].tb_frame.f_code.co_name in _CHECKS:
        checked = bool(steps.pop())
    if not steps or error.__cause__ or error.__context__ or not isinstance(error, Exception):
        return False
    code = steps[-1].tb_frame.f_code
    raised = dis.opname[code.co_code[steps[-1].tb_lasti]] == "RAISE_VARARGS"
    return (raised or checked) and places.short_name(code.co_filename) is not None


def guarded_by(error: BaseException, pattern: re.Pattern[str]) -> bool:
    """Whether the `if` just above the candidate's last line matches `pattern`."""
    own = [(file, line) for file, line in _lines(error) if places.short_name(file)]
    above = linecache.getline(own[-1][0], own[-1][1] - 1).strip() if own else ""
    return above.startswith("if ") and bool(pattern.search(above))


def is_the_guard_s_own(error: BaseException) -> bool:
    """Whether the bounds checker or a patch broke, which is not the candidate's doing."""
    if any(isinstance(link, MissingTarget) for link in chain(error)):
        return True
    frames = [step.tb_frame for step in _steps(error) if not runs_in(step.tb_frame, "numpy")]
    own = bool(frames) and runs_in(frames[-1], bounds.__name__)
    return own and not isinstance(error, RuntimeError)  # CUDA's errors surface there too


def is_interpreter_limit(error: BaseException) -> bool:
    """Whether the interpreter gave up on a kernel that the compiler might well take."""
    frames = [step.tb_frame for step in _steps(error)]
    if isinstance(error, LaunchError | CompilationError):
        return False
    if not any(runs_in(frame, interpreter.__name__) for frame in frames):
        return False
    if isinstance(error, TypeError) and runs_in(frames[-1], "inspect"):
        return False  # the launch's arguments do not fit the kernel
    in_interpreter = runs_in(frames[-1], *INTERPRETER, "numpy")
    python_number = isinstance(error, AttributeError) and type(error.obj) in (int, float, bool)
    return in_interpreter or python_number or lost_method(error) or "_semantic" in str(error)


def _lines(error: BaseException) -> list[tuple[str, int]]:
    ran = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
    # Dynamo does not run the code that it traces, and keeps its own stack.
    return ran + [(f.filename, f.lineno) for f in getattr(error, "real_stack", None) or []]


def _steps(error: BaseException) -> list[TracebackType]:
    steps, step = [], error.__traceback__
    while step:
        steps.append(step)
        step = step.tb_next
    return steps


def _compiled_line(error: BaseException) -> Place | None:
    if not isinstance(error, CompilationError) or not hasattr(error.node, "lineno"):
        return None
    # The error holds only the kernel's text, and Triton strips its own frames from the traceback.
    for file in places.candidate_files():
        # Triton has emptied the lines that hold only spaces.
        text = "".join(line if line.strip() else "\n" for line in linecache.getlines(file))
        for indent in ("", "    ", "        "):
            if (at := text.find(textwrap.indent(error.src or "\0", indent))) >= 0:
                return places.place(file, text.count("\n", 0, at) + error.node.lineno)
    return None


def printable_tracebacks() -> AbstractContextManager[None]:
    """Before Python 3.13, a traceback cannot be printed if a file's name holds a null."""
    read = linecache.updatecache
    return patched(
        linecache, updatecache=lambda name, *rest: [] if "\0" in name else read(name, *rest)
    )
