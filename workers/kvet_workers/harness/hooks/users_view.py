"""Gives some of torch's attributes another value for the user's code alone.

torch compares its own functions by identity, keeps them in tables that outlive a check, and picks
its backends by asking itself about the GPU. So it must go on seeing the real ones.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from types import FrameType, ModuleType
from typing import Any

from torch._dynamo.eval_frame import skip_code

from kvet_workers.harness import places
from kvet_workers.harness.hooks.patching import patched

# Given the object that is asked and the real answer, gives the answer for the user's code.
View = Callable[[Any, Any], Any]


def module_viewed(module: ModuleType, **views: View) -> AbstractContextManager[None]:
    """Names that this release of torch lacks stay missing."""
    real = vars(module)
    plain = type(module)
    attributes = {n: _OfModule(n, real[n], _over(plain, n, views[n])) for n in views if n in real}
    return _with_class(module, type(plain.__name__, (plain,), attributes))


def torch_as_a_plain_module() -> AbstractContextManager[None]:
    """For Triton's compiler, which lets a kernel name a module only if it has just that type."""
    return _with_class(sys.modules["torch"], ModuleType)


@contextmanager
def _with_class(module: ModuleType, cls: type[ModuleType]) -> Iterator[None]:
    before, module.__class__ = type(module), cls
    try:
        yield
    finally:
        module.__class__ = before


def instances_viewed(cls: type, **views: View) -> Any:
    attributes = {n: _OfInstance(getattr(cls, n), _over(cls, n, view)) for n, view in views.items()}
    return patched(cls, **attributes)


def class_viewed(cls: type, **views: View) -> Any:
    """For static methods."""
    return patched(cls, **{name: _OfClass(getattr(cls, name), v) for name, v in views.items()})


def _over(cls: type, name: str, view: View) -> View:
    """A later view is given the answer of an earlier one."""
    earlier = vars(cls).get(name)
    if not isinstance(earlier, _OfInstance | _OfModule):
        return view
    return lambda owner, real: view(owner, earlier._view(owner, real))


def fixed(value: Any) -> View:
    return partial(_fixed, value)


def _fixed(value: Any, _owner: Any, _real: Any) -> Any:
    return value


def _is_users(frame: FrameType) -> bool:
    is_named = places.short_name(frame.f_code.co_filename) is not None
    return is_named and not places.runs_in(frame, "kvet_kernels")


class _OfInstance:
    def __init__(self, real: Any, view: View) -> None:
        self._real, self._view = real, view

    def __get__(self, instance: Any, cls: type | None = None) -> Any:
        if instance is None:
            return self._real
        real = self._real.__get__(instance, cls)
        return self._view(instance, real) if _is_users(sys._getframe(1)) else real


class _OfClass(_OfInstance):
    def __get__(self, instance: Any, cls: type | None = None) -> Any:
        return self._view(cls, self._real) if _is_users(sys._getframe(1)) else self._real


class _OfModule:
    def __init__(self, name: str, real: Any, view: View) -> None:
        self._name, self._real, self._view = name, real, view

    def __get__(self, module: Any, _: type | None = None) -> Any:
        if module is None or self._name not in vars(module):
            raise AttributeError(self._name)
        value, frame = vars(module)[self._name], sys._getframe(1)
        # A layer's constructor passes its caller's `device` on to `torch.empty`.
        asked = _is_users(frame) or (self._name in _FOR_LAYERS and _builds_layer(frame))
        return self._view(module, value) if asked and value is self._real else value

    def __set__(self, module: Any, value: Any) -> None:
        vars(module)[self._name] = value

    def __delete__(self, module: Any) -> None:
        del vars(module)[self._name]


_FOR_LAYERS = {"empty", "empty_like", "zeros", "ones", "tensor"}


def _builds_layer(frame: FrameType) -> bool:
    return places.runs_in(frame, "torch.nn.modules")


# After a graph break Dynamo would trace these, and they would see its frame as their caller's.
skip_code(_OfInstance.__get__.__code__)
skip_code(_OfClass.__get__.__code__)
skip_code(_OfModule.__get__.__code__)
