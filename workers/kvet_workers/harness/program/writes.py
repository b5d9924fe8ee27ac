"""Sees which inputs a call writes, forward or backward, and whether it writes its gradient."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from kvet_workers.harness.inputs.tensors import same_values
from kvet_workers.harness.program.noting import OpCall, tensors_in


class Writes:
    def __init__(self, call: OpCall, tell: Callable[..., None]) -> None:
        """Made at the call's first launch. What PyTorch wrote before that shows in a version."""
        given = [(n, t) for n, value in call.arguments.items() for t in tensors_in(value)]
        self._written = {n for n, t in given if id(t) in call.versions and _has_moved(t, call)}
        self._inputs = [(name, tensor.detach()) for name, tensor in given]
        self._tell = tell
        self._incoming: list[Tensor] = []
        self._copy()

    def after_forward(self, node: Any) -> None:
        self._compare()
        if node:
            node.register_prehook(self._before_backward)
            node.register_hook(lambda *_: self._compare())

    def _before_backward(self, gradients: Any) -> None:
        self._incoming = tensors_in(gradients)
        self._copy()

    def _copy(self) -> None:
        tensors = [*(tensor for _, tensor in self._inputs), *self._incoming]
        self._copies = [(tensor, tensor.detach().clone()) for tensor in tensors]

    def _compare(self) -> None:
        changed = [not same_values(*pair) for pair in self._copies]
        pairs = zip(self._inputs, changed, strict=False)
        self._written |= {name for (name, _), differs in pairs if differs}
        overwrites_grad = any(changed[len(self._inputs) :])
        self._copies, self._incoming = [], []
        if self._written or overwrites_grad:
            self._tell(mutates=sorted(self._written), overwrites_grad=overwrites_grad)


def _has_moved(tensor: Tensor, call: OpCall) -> bool:
    return bool(tensor._version != call.versions[id(tensor)])
