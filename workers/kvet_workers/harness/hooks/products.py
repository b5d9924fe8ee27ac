"""Finds the `tl.dot`s that keep only some bits of a float32 factor."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from kvet_workers.harness import places
from kvet_workers.harness.hooks.compiled_code import ttir_of
from kvet_workers.harness.hooks.launches import Launch, helpers_of, intercepting
from kvet_workers.harness.hooks.patching import patched
from kvet_workers.harness.places import Place

_TF32_PRODUCT = re.compile(r"tt\.dot .*inputPrecision = tf32\b[^:]*: tensor<[\dx]*xf32>.*")
_HALF_PRODUCT = re.compile(r"tt\.dot [^:]*(: tensor<[\dx]*xf16>|inputPrecision = bf16x3\b)")
_TF32_BITS = np.uint32(0xFFFF_E000)


class Products:
    def __init__(self) -> None:
        self.in_tf32: dict[Place | None, None] = {}  # in the order of their first use
        self.in_half = False  # float16 keeps as many bits as tf32 does, and bf16x3 only 16
        self.were_compiled = False

    @contextmanager
    def interpreted(self, cut: bool) -> Iterator[None]:
        """The interpreter's products are exact. With `cut`, they lose what a GPU's do."""
        builder = interpreter.interpreter_builder
        create_dot: Callable[..., Any] = builder.create_dot

        def watched(a: Any, b: Any, total: Any, precision: Any, *rest: Any) -> Any:
            self.in_half |= a.dtype.scalar == tl.float16 or precision.name == "BF16x3"
            if a.dtype.scalar == tl.float32 and precision.name == "TF32":
                self.in_tf32[places.caller()] = None
                a, b = (_cut(factor) if cut else factor for factor in (a, b))
            return create_dot(a, b, total, precision, *rest)

        with patched(builder, create_dot=watched):
            yield

    @contextmanager
    def compiled(self) -> Iterator[None]:
        """Reads them from what the compiler made of each launch in the block."""

        def read(launch: Launch) -> Any:
            result = launch.proceed()
            ttir = ttir_of(launch)
            self.in_half |= bool(_HALF_PRODUCT.search(ttir))
            for product in _TF32_PRODUCT.findall(ttir):
                self.in_tf32[_place(product, ttir, launch)] = None
            return result

        self.were_compiled = True
        with intercepting(read):
            yield


def _cut(factor: Any) -> Any:
    bits = np.array(factor.data, np.float32).view(np.uint32) & _TF32_BITS
    return interpreter.TensorHandle(bits.view(np.float32), factor.dtype)


def _place(operation: str, ttir: str, launch: Launch) -> Place | None:
    """A location may be a name for another, or a call's: then its first part is the innermost."""
    aliases = dict(re.findall(r"^(#loc\d*) = (.*)", ttir, re.MULTILINE))
    location = operation[operation.rfind(" loc(") :]
    while found := re.search(r'"([^"]+)":(\d+):\d+|#loc\d*', location):
        if not found[1]:
            location = aliases.get(found[0], "")
            continue
        # Code from Triton's cache may have been compiled in another folder.
        for function in (launch.kernel.fn, *helpers_of(launch)):
            if Path(file := function.__code__.co_filename).name == Path(found[1]).name:
                return places.place(file, int(found[2]))
        break
    return launch.definition
