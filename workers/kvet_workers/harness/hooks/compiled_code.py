"""Reads what Triton's compiler made of a launch, in its first optimised form, TTIR."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from triton.runtime.jit import JITFunction

from kvet_workers.harness.hooks.launches import Launch, intercepting, interpreter_in_charge

_run = JITFunction.run  # as it is before anything intercepts it
_TF32_PRODUCT = re.compile(r"tt\.dot .*inputPrecision = tf32\b[^:]*: tensor<[\dx]*xf32>")
_HALF_PRODUCT = re.compile(r"tt\.dot [^:]*: tensor<[\dx]*xf16>")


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


def multiplies_in_tf32(ttir: str, or_half: bool) -> bool:
    """float16 keeps as many bits of an operand as tf32 does."""
    return bool(_TF32_PRODUCT.search(ttir) or (or_half and _HALF_PRODUCT.search(ttir)))


@contextmanager
def collecting() -> Iterator[list[str]]:
    """The TTIR of each launch in the block."""
    found: list[str] = []

    def launch(launch: Launch) -> Any:
        result = launch.proceed()
        found.append(ttir_of(launch))
        return result

    with intercepting(launch):
        yield found
