"""The one way in which the harness changes Triton and PyTorch. `manager.py` gives the order."""

import ctypes
import gc
import inspect
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
import triton

_ABSENT = object()
_IMMUTABLE_TYPE = 1 << 8  # of a type's flags


class MissingTarget(Exception):
    """A release has moved what we replace. A patch of the old name would quietly do nothing."""

    def __init__(self, owner: Any, name: str | None) -> None:
        named = owner if inspect.ismodule(owner) or inspect.isclass(owner) else type(owner)
        super().__init__(
            f"kernelvet needs `{named.__name__}.{name}`, which is not there with "
            f"Triton {triton.__version__} and torch {torch.__version__}"
        )


def patched(owner: Any, **replacements: Any) -> AbstractContextManager[None]:
    """Replaces attributes that a module, class or object has, and puts back just what was there."""
    holders = owner.__mro__ if isinstance(owner, type) else (owner, *type(owner).__mro__)
    for name in replacements:
        if not any(name in vars(holder) for holder in holders):  # `hasattr` would run a property
            raise MissingTarget(owner, name)
    return added(owner, **replacements)


@contextmanager
def added(owner: Any, **attributes: Any) -> Iterator[None]:
    """As `patched`, for attributes that the owner need not have."""
    with ExitStack() as stack:
        for name, value in attributes.items():
            original = vars(owner).get(name, _ABSENT)
            _set(owner, name, value)
            stack.callback(_set, owner, name, original)
        yield


def _set(owner: Any, name: str, value: Any) -> None:
    if value is _ABSENT:
        delattr(owner, name)
    elif isinstance(owner, type) and owner.__flags__ & _IMMUTABLE_TYPE and name in vars(owner):
        # A class written in C refuses `setattr`, but its attributes lie in a plain dict.
        [attributes] = gc.get_referents(vars(owner))
        attributes[name] = value
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))
    else:
        setattr(owner, name, value)


@contextmanager
def default_variables(variables: dict[str, str]) -> Iterator[None]:
    """Sets those of the environment that the user has not."""
    with ExitStack() as stack:
        for name, value in variables.items():
            if name not in os.environ:
                os.environ[name] = value
                stack.callback(os.environ.pop, name, None)
        yield
