"""Notices, in the entrant, that a timer, a comparison or the harness has been replaced.

None of these would change a verdict, as the judge has its own. It only makes the attempt fail.
"""

import inspect
import sys
from collections.abc import Iterator
from typing import Any

from kvet_workers.harness import places
from kvet_workers.harness.faults import Fault

_MODULES = "time statistics torch.cuda torch.cuda.streams torch.testing triton.testing".split()
_OF_TORCH = ("allclose", "isclose", "equal")


class Originals:
    def __init__(self) -> None:
        torch = sys.modules["torch"]
        self._functions = [(torch, name, vars(torch)[name]) for name in _OF_TORCH] + [
            (owner, name, value)
            for owner in _owners()
            for name, value in vars(owner).items()
            if inspect.isroutine(value) or isinstance(value, type)
        ]
        # A class of torch's may inherit a method from C, so that to replace it is to add one.
        self._names = {kind: {*vars(kind)} for kind in (torch.cuda.Event, torch.cuda.Stream)}

    def require_intact(self) -> None:
        changed = [(o, name) for o, name, f in self._functions if vars(o).get(name) is not f]
        changed += [(kind, n) for kind, known in self._names.items() for n in {*vars(kind)} - known]
        for owner, name in changed:
            message = f"it replaces `{owner.__name__}.{name}`, with which kernels are judged"
            raise Fault("cheating", message, location=places.definition(vars(owner).get(name)))


def _owners() -> Iterator[Any]:
    for name, module in list(sys.modules.items()):
        if name in _MODULES or name.startswith("kvet_workers."):
            yield module
            classes = (value for value in vars(module).values() if isinstance(value, type))
            yield from (kind for kind in classes if kind.__module__ == name)
