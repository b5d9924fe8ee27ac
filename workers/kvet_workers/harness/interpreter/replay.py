"""Works out the types of a call of Triton's language once, and then only calls the builder.

Most of the interpreter's time goes on promoting, checking and broadcasting types, which depends
on no value. So a call is first made on tensors without data, to see what it asks of the builder.
A call that looks at data, or fails, is left to Triton.
"""

from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime.interpreter import interpreter_builder as builder
from triton.runtime.interpreter import interpreter_semantic as semantic

_Tensor = tl.tensor
_LIST = "list"  # a step that gathers values, where the others name a method of the builder
_Step = tuple[int, str, list[int]]  # the result's slot, the method, and its arguments' slots
_PLAIN = {int, bool, str, type(None)}


def replaying(builtin: Callable[..., Any]) -> Callable[..., Any]:
    """One of the language's functions, as the interpreter calls it."""
    scripts: dict[Hashable, _Script | None] = {}

    def call(*args: Any, _semantic: Any = None, **kwargs: Any) -> Any:
        if _semantic is not None:  # from another of the language's functions
            return builtin(*args, **kwargs, _semantic=_semantic)
        handles: list[Any] = []
        try:
            key = _form(args, handles)
            if kwargs:
                key += (*kwargs, _form(kwargs.values(), handles))
        except _Unknown:
            return builtin(*args, **kwargs, _semantic=semantic)
        script = scripts.get(key)
        if script is None and key not in scripts:
            script = scripts[key] = _script(builtin, args, kwargs)
        return script.play(handles) if script else builtin(*args, **kwargs, _semantic=semantic)

    return call


class _Unknown(Exception):
    """An argument is of a kind that may hold anything."""


def _form(values: Any, handles: list[Any]) -> tuple[Hashable, ...]:
    """All of the arguments but their tensors' data, which is added to `handles`."""
    form: list[Any] = []
    for value in values:
        kind = type(value)
        if kind is _Tensor:
            handles.append(value.handle)
            form.append(value.type.name)
        elif kind in _PLAIN:
            form.append((kind, value))
        elif kind is float:
            form.append((kind, value.hex()))  # -0.0 equals 0.0, and NaN not even itself
        elif kind is tl.dtype or kind is tl.pointer_type:
            form.append((kind, value.name))
        elif kind is tuple or kind is list:
            form.append((kind, _form(value, handles)))
        elif kind is tl.constexpr and type(value.value) is not _Tensor:
            form.append((kind, _form([value.value], handles)))
        elif kind is slice and value.start is value.stop is value.step is None:
            form.append(kind)
        else:
            raise _Unknown
    return tuple(form)


@dataclass
class _Script:
    """Its slots hold the arguments' handles, and then the `rest`: constants and steps' results."""

    steps: list[_Step]
    rest: list[Any]
    result: int
    attributes: dict[str, Any]  # of the resulting tensor

    def play(self, values: list[Any]) -> Any:
        values += self.rest
        value = values.__getitem__
        for slot, name, arguments in self.steps:
            if name is _LIST:
                values[slot] = list(map(value, arguments))
            else:
                values[slot] = getattr(builder, name)(*map(value, arguments))
        tensor = object.__new__(_Tensor)
        tensor.__dict__ = {**self.attributes, "handle": values[self.result]}
        return tensor


def _script(builtin: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> _Script | None:
    recorder = _Recorder()
    with suppress(Exception):
        blanks = recorder.blanked(args)
        named = {name: recorder.blanked(value) for name, value in kwargs.items()}
        given = len(recorder.values)
        result = builtin(*blanks, **named, _semantic=_BlankSemantic(recorder))
        if type(result) is _Blank:
            slot = result.handle.index
            return _Script(
                recorder.needed_for(slot), recorder.values[given:], slot, {**vars(result)}
            )
    return None


@dataclass
class _Slot:
    index: int

    def __bool__(self) -> bool:
        raise _Unknown


class _Blank(_Tensor):  # type: ignore[misc,valid-type]
    """A tensor whose handle is a slot."""

    def __bool__(self) -> bool:
        return True  # as in the compiler, where the language only asks whether it was given


class _BlankSemantic(TritonSemantic):  # type: ignore[misc]
    tensor = _Blank


class _Recorder:
    """Stands for the builder."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self.steps: list[_Step] = []

    def __getattr__(self, name: str) -> Any:
        real = getattr(builder, name)
        if not callable(real) or name.endswith("_ty"):
            return real
        return lambda *args: self._step(name, args)

    def blanked(self, value: Any) -> Any:
        if type(value) is _Tensor:
            return _Blank(self._slot(None), value.type)
        return type(value)(map(self.blanked, value)) if type(value) in (tuple, list) else value

    def needed_for(self, result: int) -> list[_Step]:
        """Triton makes most constants twice, and uses the second."""
        used = {result, *(slot for *_, arguments in self.steps for slot in arguments)}
        return [step for step in self.steps if step[0] in used or not step[1].startswith("get_")]

    def _step(self, name: str, args: Any) -> _Slot:
        arguments = [self._argument(value).index for value in args]
        slot = self._slot(None)
        self.steps.append((slot.index, name, arguments))
        return slot

    def _argument(self, value: Any) -> _Slot:
        if isinstance(value, list | tuple) and any(isinstance(item, _Slot) for item in value):
            return self._step(_LIST, value)
        return value if isinstance(value, _Slot) else self._slot(value)

    def _slot(self, value: Any) -> _Slot:
        self.values.append(value)
        return _Slot(len(self.values) - 1)
