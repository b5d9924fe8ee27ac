"""Triton's language as a running kernel sees it."""

import types
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import triton.language as tl
from triton.runtime import interpreter

from kvet_workers.harness.hooks.patching import patched
from kvet_workers.harness.interpreter.replay import replaying


class Language:
    def __init__(self, ours: list[tuple[Any, str, Any]]) -> None:
        """`ours` are owners, names and values that go on top of the interpreter's own."""

        def patch(owner: Any, name: str, builtin: Any, _builder: Any, scope: Any) -> None:
            scope.set_attr(owner, name, replaying(builtin))

        # Triton would search its modules for what to replace at every launch.
        with patched(interpreter, _patch_attr=patch):
            scope = interpreter._patch_lang(
                types.SimpleNamespace(__globals__={"": tl, " ": tl.core})
            )
        changed = {(owner, name): getattr(owner, name) for owner, name, _ in scope._changes}
        scope.restore()
        self._changes = changed | {(owner, name): value for owner, name, value in ours}

    @contextmanager
    def in_force(self) -> Iterator[None]:
        scope = interpreter._LangPatchScope()
        try:
            for (owner, name), value in self._changes.items():
                scope.set_attr(owner, name, value)
            yield
        finally:
            scope.restore()
