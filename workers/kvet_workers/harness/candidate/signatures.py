"""Matches an op's arguments to the parameters of a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter
from keyword import iskeyword
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from kvet_workers.commands import Op
    from kvet_workers.harness.places import Place

SHAPE, WIDTH = "normalized_shape", "_width"
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_ANYTHING = [Parameter("args", Parameter.VAR_POSITIONAL)]


@dataclass(eq=False)
class Misfit(Exception):
    cause: str
    hint: str | None = None
    place: Place | None = None


@dataclass
class Binding:
    """For each parameter, the name of the value that it takes, or None for its default."""

    parameters: list[tuple[Parameter, str | None]]

    @property
    def sources(self) -> set[str]:
        return {source for _, source in self.parameters if source}

    def allows_none(self, source: str) -> bool:
        return any(
            parameter.default is None
            or any(w in str(parameter.annotation) for w in ("None", "Optional"))
            for parameter, name in self.parameters
            if name == source
        )

    def arguments(self, values: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Positional wherever possible, as `autograd.Function.apply` demands."""
        args, kwargs = [], {}
        for parameter, source in self.parameters:
            if parameter.kind == Parameter.KEYWORD_ONLY:
                if source:
                    kwargs[parameter.name] = values[source]
            else:
                args.append(values[source] if source else parameter.default)
        return args, kwargs


def parameters_of(
    target: Any, by_schema: bool = False
) -> tuple[Callable[..., Any], list[Parameter]]:
    """What to call for `target`, and that callable's parameters."""
    function = getattr(target, "__self__", target) if is_apply(target) else target
    if isinstance(function, type) and issubclass(function, torch.autograd.Function):
        takes_ctx = function.setup_context is torch.autograd.Function.setup_context
        return function.apply, _signature(function.forward)[takes_ctx:]
    schema = getattr(getattr(target, "default", target), "_schema", None)
    if by_schema and isinstance(schema, torch.FunctionSchema):  # a `custom_op`'s is only text
        return target, list(map(_from_schema, schema.arguments))
    # A `custom_op` hides its function's signature behind *args.
    return target, _signature(getattr(target, "_init_fn", target))


def spellings(op: Op, name: str) -> set[str]:
    names = (name, name.replace(".", "_"), *op.aliases.get(name, []))
    return {spelling.lower() for spelling in names}


def bind(
    op: Op, parameters: Sequence[Parameter], offered: Sequence[str], extras: Sequence[str]
) -> Binding:
    """By name first; what is left of `offered` then fills required parameters in order.

    `extras` are values that only a parameter of exactly that name takes.
    """
    named = [parameter for parameter in parameters if parameter.kind not in _VARIADIC]
    sources = {p.name: p.name for p in named if p.name in offered or p.name in extras}
    for parameter in named:
        for name in offered:
            free = parameter.name not in sources and name not in sources.values()
            if free and parameter.name.lower() in spellings(op, name):
                sources[parameter.name] = name
    left = [name for name in offered if name not in sources.values()]
    for parameter in named:
        if parameter.name not in sources and parameter.default is Parameter.empty:
            if not left:
                raise Misfit(
                    f"nothing gives its `{parameter.name}` a value; "
                    f"pass one with --arg {parameter.name}=VALUE"
                )
            sources[parameter.name] = left.pop(0)
    bound = [(parameter, sources.get(parameter.name)) for parameter in named]
    kinds = {parameter.kind for parameter in parameters}
    if not op.table and Parameter.VAR_KEYWORD in kinds:
        keywords = [name for name in left if name.isidentifier() and not iskeyword(name)]
        bound += [(Parameter(name, Parameter.KEYWORD_ONLY), name) for name in keywords]
    elif Parameter.VAR_POSITIONAL in kinds:
        bound += [(Parameter("arg", Parameter.POSITIONAL_ONLY), name) for name in left]
    return Binding(bound)


def pass_by_keyword(binding: Binding, parameters: Sequence[Parameter], names: set[str]) -> None:
    """Hands `names` to a function's **kwargs, if it has them."""
    if any(parameter.kind == Parameter.VAR_KEYWORD for parameter in parameters):
        binding.parameters += [(Parameter(n, Parameter.KEYWORD_ONLY), n) for n in sorted(names)]


def is_apply(target: Any) -> bool:
    return inspect.isroutine(target) and target.__name__ == "apply"


def _from_schema(argument: Any) -> Parameter:
    kind = Parameter.KEYWORD_ONLY if argument.kwarg_only else Parameter.POSITIONAL_OR_KEYWORD
    default = argument.default_value if argument.has_default_value() else Parameter.empty
    return Parameter(argument.name, kind, default=default)


def _signature(function: Any) -> list[Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # built-in functions have none
        return _ANYTHING
