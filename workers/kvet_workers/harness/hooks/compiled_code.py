"""Reads what Triton's compiler made of a launch, in its first optimised form, TTIR."""

import re
from pathlib import Path

from triton.runtime.jit import JITFunction

from kvet_workers.harness.hooks.launches import Launch, interpreter_in_charge

_run = JITFunction.run  # as it is before anything intercepts it


def ttir_of(launch: Launch) -> str:
    """Empty if the interpreter's stand-in for the compiler cannot tell."""
    if launch.interpreted:
        arguments = {**launch.kwargs, **launch.arguments}
        return str(interpreter_in_charge().front_end.ttir(launch.kernel, arguments))
    compiled = _run(launch.kernel, *launch.args, grid=None, warmup=True, **launch.kwargs)
    return str(compiled.asm.get("ttir", ""))


def leaves_out(ttir: str, filename: str, lines: range) -> bool:
    """Whether nothing is left of these lines, as of a load whose value is never used."""
    places = re.findall(r'loc\("([^"]+)":(\d+):\d+', ttir)
    # Code from Triton's cache may have been compiled in another folder.
    kept = {int(line) for file, line in places if Path(file).name == Path(filename).name}
    return bool(kept) and kept.isdisjoint(lines)
