"""Triton's language as a running kernel sees it."""

import types
from collections.abc import Iterator, Set
from contextlib import contextmanager
from typing import Any

import triton.language as tl
from triton.runtime import interpreter

from kvet_workers.harness.hooks.patching import patched
from kvet_workers.harness.interpreter.replay import replaying


class Language:
    def __init__(self, ours: list[tuple[Any, str, Any]], watched: Set[str]) -> None:
        """`ours` are owners, names and values that go on top of the interpreter's own.

        `watched` names the methods of the builder that must see every operation.
        """

        def patch(owner: Any, name: str, builtin: Any, _builder: Any, scope: Any) -> None:
            if not isinstance(builtin, type):  # as Triton 3.8's block pointer is
                scope.set_attr(owner, name, replaying(builtin, watched))

        # Triton would search its modules for what to replace at every launch.
        with patched(interpreter, _patch_attr=patch):
            scope = interpreter._patch_lang(
                types.SimpleNamespace(__globals__={"": tl, " ": tl.core})
            )
        changed = {(owner, name): getattr(owner, name) for owner, name, _ in scope._changes}
        scope.restore()
        self._changes: dict[Any, dict[str, Any]] = {}  # by owner
        for (owner, name), value in [*changed.items(), *(((o, n), v) for o, n, v in ours)]:
            self._changes.setdefault(owner, {})[name] = value

    @contextmanager
    def in_force(self) -> Iterator[None]:
        scope = interpreter._LangPatchScope()
        modules = {}
        try:
            for owner, values in self._changes.items():
                if isinstance(owner, types.ModuleType):  # in one go, as this is for every launch
                    names = vars(owner)
                    modules[owner] = {name: names[name] for name in values if name in names}
                    names.update(values)
                else:
                    for name, value in values.items():
                        scope.set_attr(owner, name, value)
            yield
        finally:
            scope.restore()
            for owner, before in modules.items():
                vars(owner).update(before)
                for name in self._changes[owner].keys() - before.keys():
                    delattr(owner, name)
