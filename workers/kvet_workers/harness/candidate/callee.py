"""A function, `autograd.Function` or module class, made callable as the op."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch

from kvet_workers.harness import places
from kvet_workers.harness.candidate import modules, signatures
from kvet_workers.harness.candidate.call import Call
from kvet_workers.harness.candidate.signatures import SHAPE, WIDTH, Misfit
from kvet_workers.harness.faults import Fault
from kvet_workers.harness.inputs.arguments import Arguments

if TYPE_CHECKING:
    from kvet_workers.commands import Assignment, Case


class Callee:
    def __init__(self, target: Any, entry: str, assignment: Assignment) -> None:
        self._target, self._assignment, self._op = target, assignment, assignment.op
        self._name = entry.rpartition(":")[2]
        self.place = _definition(target)
        self.is_module = modules.is_module(target)

    def fit(self, arguments: Arguments, case: Case, device: str | None = None) -> Call:
        """Raises unless each of its required parameters gets a value."""
        op, args = self._op, self._assignment.args
        with self._fitting(arguments):
            if not callable(self._target) or hasattr(self._target, "arg_names"):
                raise Misfit(
                    "it is not a function that takes tensors; name the one that launches it"
                )
            built = self.built(arguments, case, device) if self.is_module else None
            if built and built.unmatched:
                raise Misfit(f"the op has no input for its parameter `{built.unmatched[0]}`")
            taken = {*built.held.values(), *built.constructor.sources} if built else set()
            target = built.module.forward if built else self._target
            function, parameters = signatures.parameters_of(target, by_schema=not op.table)
            required = {p.name for p in parameters if p.default is p.empty}
            extras = [*args, *taken, *(name for name in (*case.dims, SHAPE) if name in required)]
            offered = [name for name in arguments.tree if name not in taken]
            binding = signatures.bind(op, parameters, offered, extras)
        signatures.pass_by_keyword(binding, parameters, args.keys() - binding.sources - taken)
        written = [name for name in arguments.tree if name in (*op.mutates, *arguments.buffers)]
        invoke = _through(built.module) if built else _directly(function)
        return Call(invoke, binding, built, arguments, _sizes(case), args, written)

    def require_tensors(self, call: Call, arguments: Arguments) -> None:
        """A candidate cannot compute the op without one of its tensors."""
        optional = {name for name, spec in self._op.table.items() if spec.optional}
        for name in arguments.tree if self._op.calls else ():
            if name not in call.takes:  # misspelt, or renamed since
                raise self.misfit(arguments, f"it has no parameter for the recorded `{name}`")
        for name in arguments.holders.values():
            if name not in (*call.takes, *optional):
                hint = "For another op, name it with --op or describe it in kvet.toml."
                raise self.misfit(arguments, f"it has no parameter for `{name}`", hint)

    def built(self, arguments: Arguments, case: Case, device: str | None = None) -> modules.Built:
        values = {**_sizes(case), **arguments.tree, **self._assignment.args}
        extras = [*self._assignment.args, *case.dims]
        with self._fitting(arguments):
            return modules.build(
                self._target, self._op, arguments, values, extras, device or self._assignment.device
            )

    def misfit(self, arguments: Arguments, cause: str, hint: str | None = None) -> Fault:
        wanted = f"{self._op.name}({', '.join(arguments.tree)})"
        message = f"`{self._name}` does not fit {wanted}: {cause}"
        return Fault("bad_candidate", message, location=self.place, hint=hint)

    @contextmanager
    def _fitting(self, arguments: Arguments) -> Iterator[None]:
        try:
            yield
        except Misfit as misfit:
            fault = self.misfit(arguments, misfit.cause, misfit.hint)
            fault.location = misfit.place or fault.location
            raise fault from misfit.__cause__


def _sizes(case: Case) -> dict[str, Any]:
    width = case.shape[-1] if case.shape else 1
    return {**case.dims, SHAPE: (width,), WIDTH: width}


def _directly(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda args, kwargs, _state: function(*args, **kwargs)


def _through(module: torch.nn.Module) -> Callable[..., Any]:
    return lambda args, kwargs, state: torch.func.functional_call(module, state, args, kwargs)


def _definition(target: Any) -> places.Place | None:
    target = getattr(target, "__self__", target) if signatures.is_apply(target) else target
    function = getattr(target, "_init_fn", getattr(target, "forward", target))
    return places.definition(inspect.unwrap(function)) if callable(function) else None
