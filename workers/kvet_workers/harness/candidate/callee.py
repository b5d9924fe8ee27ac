"""A function, `autograd.Function` or module class, made callable as the op."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from kvet_workers.harness import places
from kvet_workers.harness.candidate import signatures
from kvet_workers.harness.candidate.signatures import SHAPE, Misfit
from kvet_workers.harness.faults import Fault
from kvet_workers.harness.hooks import errors

if TYPE_CHECKING:
    from kvet_schemas.cases import Case
    from kvet_schemas.ops import OpSpec

# Takes a case's tensors in the op's order. Gives the outputs, then the inputs that it may write.
OpFunction = Callable[..., tuple[Any, ...]]


class Callee:
    def __init__(
        self, target: Any, entry: str, op: OpSpec, args: Mapping[str, Any], example: Case
    ) -> None:
        self._target, self._op, self._args = target, op, dict(args)
        self._is_module = isinstance(target, nn.Module) or (
            isinstance(target, type) and issubclass(target, nn.Module)
        )
        self._weights: dict[str, str] = {}  # a module's parameter -> the op's input
        self._constructor = signatures.Binding([])
        self.place = _definition(target)
        self._wanted = f"{op.name}({', '.join([*op.table, *op.scalars])})"
        self._name = entry.rpartition(":")[2]
        try:
            self._bind(example)
        except Misfit as misfit:
            raise self.misfit(*misfit.args) from None

    @property
    def takes(self) -> set[str]:
        """The names of the inputs, scalars and extra arguments that reach it."""
        return self._call.sources | self._constructor.sources | set(self._weights.values())

    @property
    def parameter_names(self) -> list[str]:
        return [p.name for p, _ in (*self._call.parameters, *self._constructor.parameters)]

    def allows_none(self, name: str) -> bool:
        return self._call.allows_none(name)

    def misfit(self, cause: str, hint: str | None = None) -> Fault:
        message = f"`{self._name}` does not fit {self._wanted}: {cause}"
        return Fault("bad_candidate", message, location=self.place, hint=hint)

    def for_case(self, case: Case, device: str) -> OpFunction:
        names = [name for name, tensor in case.inputs.items() if tensor]
        fixed = self._values(case)
        module = self._build(fixed).to(device) if self._is_module else None
        function, binding, weights = self._function, self._call, self._weights
        written = [name for name in names if name in self._op.mutates]

        def call(*tensors: Tensor) -> tuple[Any, ...]:
            values = {**fixed, **dict(zip(names, tensors, strict=True))}
            for name in written:  # autograd forbids writing to a leaf
                leaf = values[name]
                values[name] = leaf.new_empty_strided(leaf.shape, leaf.stride()).copy_(leaf)
            args, kwargs = binding.arguments(values)
            if module is None:
                result = function(*args, **kwargs)
            else:
                state = {parameter: values[name] for parameter, name in weights.items()}
                result = torch.func.functional_call(module, state, tuple(args), kwargs)
            outputs = result if isinstance(result, (tuple, list)) else [result]
            outputs = [] if result is None and written else outputs
            return (*outputs, *[values[name] for name in written])

        return call

    def _values(self, case: Case) -> dict[str, Any]:
        width = case.shape[-1] if case.shape else 1
        sizes = {**case.dims, SHAPE: (width,), "_width": width}
        return {**sizes, **dict.fromkeys(self._op.table), **case.scalars, **self._args}

    def _bind(self, example: Case) -> None:
        op = self._op
        if not callable(self._target) or hasattr(self._target, "arg_names"):
            raise Misfit("it is not a function that takes tensors; name the one that launches it")
        offered = [*op.table, *op.scalars]
        function = self._target
        if self._is_module:
            module = self._bind_module(example)
            taken = {*self._weights.values(), *self._constructor.sources}
            function, offered = module.forward, [name for name in offered if name not in taken]
        self._function, parameters = signatures.parameters_of(function)
        required = {p.name for p in parameters if p.default is p.empty}
        sizes = [name for name in (*example.dims, SHAPE) if name in required]
        self._call = signatures.bind(op, parameters, offered, [*self._args, *sizes])
        signatures.pass_by_keyword(self._call, parameters, self._args.keys() - self.takes)
        for name, spec in op.table.items():
            if name not in self.takes and not spec.optional:
                hint = "For another op, name it with --op or describe it in kvet.toml."
                raise Misfit(f"it has no parameter for `{name}`", hint)

    def _bind_module(self, example: Case) -> nn.Module:
        op = self._op
        if isinstance(self._target, type):
            parameters = signatures.parameters_of(self._target)[1]
            parameters = [p for p in parameters if p.kind != p.VAR_POSITIONAL]
            known = {s for name in op.scalars for s in signatures.spellings(op, name)}
            known |= {*self._args, *example.dims}
            unknown = [p for p in parameters if p.name not in known and p.name.lower() not in known]
            # The first parameter that nothing names is taken for the width, as in RMSNorm(dim).
            width = [p for p in unknown[:1] if p.default is p.empty and p.kind != p.VAR_KEYWORD]
            extras = [*self._args, *example.dims, *(p.name for p in width)]
            bound = signatures.bind(op, parameters, list(op.scalars), extras).parameters
            self._constructor.parameters = [(p, "_width" if p in width else s) for p, s in bound]
        try:
            module = self._build(self._values(example))
        except Exception as error:
            self.place = errors.location(error) or self.place
            raise Misfit(
                f"its constructor raised {errors.summary(error)}",
                "It is given the width, and --arg values. If it needs an object such as a config, "
                "check a subclass whose constructor makes one.",
            ) from error
        held = [
            inspect.Parameter(name.replace(".", "_"), inspect.Parameter.POSITIONAL_ONLY)
            for name, _ in module.named_parameters()
        ]
        if len(held) >= len(op.table):
            raise Misfit(f"it has {len(held)} parameters, more than the op has inputs for")
        bound = signatures.bind(op, held, list(op.table)[1:], []).parameters
        names = [name for name, _ in module.named_parameters()]
        self._weights = {name: str(source) for name, (_, source) in zip(names, bound, strict=True)}
        return module

    def _build(self, values: Mapping[str, Any]) -> nn.Module:
        if isinstance(self._target, nn.Module):
            return self._target
        args, kwargs = self._constructor.arguments(values)
        module: nn.Module = self._target(*args, **kwargs)
        return module


def _definition(target: Any) -> places.Place | None:
    target = getattr(target, "__self__", target) if signatures.is_apply(target) else target
    function = getattr(target, "_init_fn", getattr(target, "forward", target))
    return places.definition(inspect.unwrap(function)) if callable(function) else None
