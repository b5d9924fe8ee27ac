"""Turns what a call asks of the builder into one Python function.

Unless someone watches those methods, constants are made once, and NumPy does the broadcasting for
arithmetic and addresses.
"""

import re
from collections import Counter
from collections.abc import Callable, Set
from dataclasses import dataclass
from functools import cache
from types import CodeType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder
from triton.runtime.interpreter import interpreter_builder as builder

from kvet_workers.harness.interpreter import speed

LIST = "list"  # a step that gathers values, where the others name a method of the builder
_LARGEST_CONSTANT = 2**14  # in elements: each is kept for as long as its script

_ASKED = SimpleNamespace(binary_op=lambda left, right, ufunc: ufunc)
# Not `minimum` and `maximum`, whose choice between two zeros goes by NumPy's loop.
_UFUNCS = {
    name: method(_ASKED, None, None)
    for name, method in vars(InterpreterBuilder).items()
    if re.fullmatch(r"create_(f?(add|sub|mul)|fdiv|[su]rem|[if]cmp\w+|and|x?or)", name)
}
_SPREADING = {"create_splat", "create_broadcast"}
_CONSTANT = {"create_splat"} | {
    name
    for name in ("get_bf16", *vars(InterpreterBuilder))
    if re.fullmatch(r"get_\w+|create_(fp_(ext|trunc)|[su]i_to_fp|int_cast)", name)
}
PASSED_BY = frozenset({*_UFUNCS, *_SPREADING, *_CONSTANT, "create_addptr"})


class Step(NamedTuple):
    slot: int  # of its result
    name: str
    arguments: list[int]  # their slots


@dataclass
class Recording:
    """The first `given` slots are for the arguments' handles."""

    given: int
    constants: dict[int, Any]
    steps: list[Step]
    result: int
    attributes: dict[str, Any]  # of the resulting tensor


def script(recording: Recording, watched: Set[str]) -> Callable[..., Any]:
    """It takes the handles and gives a tensor. It calls each `watched` method as Triton would."""
    return _Writer(recording, watched).script()


class _Writer:
    def __init__(self, recording: Recording, watched: Set[str]) -> None:
        self._recording, self._free = recording, PASSED_BY - watched
        self._values = {f"v{slot}": value for slot, value in recording.constants.items()}
        self._lines: list[str] = []
        uses = Counter(slot for step in recording.steps for slot in step.arguments)
        uses[recording.result] += 1
        operands = {s for step in recording.steps if self._is_direct(step) for s in step.arguments}
        self._left_to_numpy = {
            step.slot: step
            for step in recording.steps
            if step.name in _SPREADING & self._free and step.slot in operands
            if uses[step.slot] == 1
        }

    def script(self) -> Callable[..., Any]:
        recording = self._recording
        for step in recording.steps:
            if self._is_direct(step):
                self._write_directly(step)
            elif step.slot not in self._left_to_numpy and not self._fold(step):
                self._lines.append(f"v{step.slot} = {self._call(step)}")
        lines = [
            f"def script({', '.join(f'v{slot}' for slot in range(recording.given))}):",
            *self._lines,
            "result = new(tensor)",
            "result.__dict__ = own = attributes.copy()",
            f"own['handle'] = v{recording.result}",
            "return result",
        ]
        names = {"__name__": __name__, "builder": builder, "attributes": recording.attributes}
        names |= {"new": object.__new__, "tensor": tl.tensor, **self._values}
        names |= {"combined": speed.combined, "advanced": speed.advanced}
        exec(_compiled("\n ".join(lines)), names)
        made: Callable[..., Any] = names["script"]
        return made

    def _is_direct(self, step: Step) -> bool:
        return step.name in self._free and (step.name in _UFUNCS or step.name == "create_addptr")

    def _call(self, step: Step) -> str:
        arguments = ", ".join(
            self._call(self._left_to_numpy[slot]) if slot in self._left_to_numpy else f"v{slot}"
            for slot in step.arguments
        )
        return f"[{arguments}]" if step.name == LIST else f"builder.{step.name}({arguments})"

    def _write_directly(self, step: Step) -> None:
        """The shortcuts give None for unusual operands, which then go to the builder."""
        operands, shape = [], None
        for slot in step.arguments:
            if spreading := self._left_to_numpy.get(slot):
                slot, shape = self._origin(spreading)
            operands.append(f"v{slot}")
        arguments, result = f"{', '.join(operands)}, {shape}", f"v{step.slot}"
        if step.name in _UFUNCS:
            self._values[step.name] = _UFUNCS[step.name]
            self._lines.append(f"{result} = combined({step.name}, {arguments})")
        else:
            self._lines.append(f"{result} = advanced({arguments})")
        self._lines.append(f"if {result} is None: {result} = {self._call(step)}")

    def _origin(self, spreading: Step) -> tuple[int, tuple[int, ...]]:
        """The slot of what it spreads, and the shape that it gives."""
        first, second = spreading.arguments
        if spreading.name == "create_splat":
            return second, tuple(map(int, self._values[f"v{first}"].shape))
        return first, tuple(map(int, self._values[f"v{second}"]))

    def _fold(self, step: Step) -> bool:
        names = [f"v{slot}" for slot in step.arguments]
        if step.name not in _CONSTANT & self._free or step.slot == self._recording.result:
            return False
        if not all(name in self._values for name in names):
            return False
        handle = getattr(builder, step.name)(*(self._values[name] for name in names))
        if is_small := np.size(handle.data) <= _LARGEST_CONSTANT:
            self._values[f"v{step.slot}"] = handle
        return bool(is_small)


@cache
def _compiled(source: str) -> CodeType:
    return compile(source, "<script>", "exec")
