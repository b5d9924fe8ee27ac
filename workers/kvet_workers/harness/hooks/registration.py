"""What PyTorch knows of custom ops and of the nodes in an autograd graph."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._library import custom_ops, simple_registry
from torch._subclasses.functional_tensor import FunctionalTensorMode

from kvet_workers.harness import places
from kvet_workers.harness.places import Place


def nodes(outputs: Sequence[Tensor]) -> Iterator[Any]:
    waiting, seen = [output.grad_fn for output in outputs], set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            yield node
            waiting += [parent for parent, _ in node.next_functions]


def leaves_behind(outputs: Sequence[Tensor]) -> set[int]:
    """The ids of the tensors that gradients from `outputs` reach."""
    return {*map(id, outputs), *(id(n.variable) for n in nodes(outputs) if hasattr(n, "variable"))}


def exponents_behind(outputs: Sequence[Tensor]) -> set[int]:
    """The ids of those that are used only as exponents, with no product on the way there."""
    reached = set()
    ahead: list[tuple[Any, bool]] = [(output.grad_fn, False) for output in outputs]
    while ahead:
        node, is_exponent = step = ahead.pop()
        if node is None or step in reached:
            continue
        reached.add(step)
        op = node.name().partition("Backward")[0]
        keeps = len(node.next_functions) == 1 or op in ("Add", "Sub", "Cat", "Stack", "Where")
        is_exponent = op in ("Exp", "Exp2") or (is_exponent and keeps)
        ahead += [(parent, is_exponent) for parent, _ in node.next_functions]
    leaves = {node for node, _ in reached if hasattr(node, "variable")}
    return {id(node.variable) for node in leaves if (node, False) not in reached}


def plain_functions(outputs: Sequence[Tensor]) -> list[Any]:
    """The `autograd.Function` classes behind `outputs` that no op's registration made."""
    classes = (getattr(node, "_forward_cls", None) for node in nodes(outputs))
    return [cls for cls in classes if cls and not cls.__module__.startswith("torch.")]


def differentiated(op: Any, outputs: Sequence[Tensor]) -> bool:
    """Whether autograd goes through the op's own formula on its way back from `outputs`."""
    name = f"GeneratedBackwardFor_{op.namespace}_{op._opname}_{op._overloadname}Backward"
    return any(node.name() == name for node in nodes(outputs))


def lacks_backward(outputs: Sequence[Tensor]) -> bool:
    """Whether the graph holds a node that only stands in for a backward that nobody wrote."""
    for node in nodes(outputs):
        cls = getattr(node, "_forward_cls", None)
        if "NotImplemented" in node.name():
            return True
        if cls and cls.backward is cls.vjp is torch.autograd.Function.backward:
            return True
    return False


def is_triton_op(op: Any) -> bool:
    rules = simple_registry.singleton.find(op.name()).torch_dispatch_rules
    return rules.find(FunctionalTensorMode) is not None


def definition_of(op: Any, fake: bool) -> Place | None:
    """Where the op, or its fake function, is written."""
    if made := custom_ops.OPDEFS.get(op.name()):
        return places.definition((fake and made._abstract_fn) or made._init_fn)
    kernel = simple_registry.singleton.find(op.name()).fake_impl.kernel if fake else None
    file, _, line = (kernel.source if kernel else "").rpartition(":")
    return places.place(file, int(line)) if line.isdigit() else None


def backward_of(functions: Sequence[Any]) -> Place | None:
    return places.definition(inspect.unwrap(functions[0].backward)) if functions else None
