"""The cases and choices that a request names, held against what an input function draws."""

from collections.abc import Iterable

from kvet_schemas.base import unknown
from kvet_schemas.cases import Case
from kvet_schemas.names import Scalar
from kvet_schemas.ops import GRAD
from kvet_schemas.requests import JobRequest
from kvet_schemas.solving import Choices, solve
from kvet_workers.engine.cases import choices
from kvet_workers.engine.cases.outline import Outline, steady
from kvet_workers.engine.cases.sources import BadChoices, Drawn, FunctionSource
from kvet_workers.protocol import Undrawn


def require_known(request: JobRequest, outline: Outline, source: FunctionSource) -> None:
    """An input function's names are known only once it has run."""
    _require_among("size or choice", request.sizes, [*outline.sizes, *outline.options])
    for name in request.sizes:
        drawn = source.draw(Case(scalars=outline.behind[name]))
        if isinstance(drawn, Drawn) and name in drawn.told.unmet:
            raise BadChoices(f"{name} cannot be pinned: {drawn.told.unmet[name]}")
    arguments = [tensor.argument for tensor in outline.tensors.values() if tensor.argument]
    known = [*outline.tensors, *arguments, *outline.least.told.arguments, GRAD, "*"]
    _require_among("input in `layouts`", request.intent.layouts, known)
    _require_among("size in `independent`", request.spec.independent, outline.sizes)


def drawn_case(named: Case, source: FunctionSource, example: Case) -> Case:
    """What the case leaves open is as in the example. It keeps its id."""
    pins = source.pinned(Case()).scalars
    dims = {name: size for name, size in example.dims.items() if name not in named.scalars}
    drawn = source.as_named(source.pinned(named.model_copy(update={"dims": dims | named.dims})))
    if isinstance(drawn, Undrawn):
        raise BadChoices(f"the case {named.id} cannot be drawn: {drawn.reason}")
    for name in (*named.dims, *named.scalars, *named.inputs):
        cause = drawn.told.unmet.get(name)
        if name not in (*drawn.case.dims, *drawn.case.scalars, *drawn.case.inputs):
            cause = f"the input function draws no `{name}` for it"
        if cause:
            raise BadChoices(f"the case {named.id} cannot be drawn: {cause}")
    # With its sizes, a stored case has a shape that is only for people to read.
    if named.shape and not named.dims and named.shape != drawn.case.shape:
        drawn = _with_shape(named, drawn, source, [*pins, *named.scalars])
    return drawn.case.model_copy(update={"id": named.id})


def _with_shape(named: Case, start: Drawn, source: FunctionSource, fixed: list[str]) -> Drawn:
    start, told = steady(source, start), start.told
    allowed: dict[str, range | list[Scalar]] = {}
    for name, size in told.sizes.items():
        allowed[name] = range(size.bounds.min, size.bounds.max + 1, size.bounds.multiple_of)
    allowed |= {name: option.values for name, option in told.options.items()}
    allowed = {name: values for name, values in allowed.items() if name not in fixed}

    def drawn_with(chosen: Choices) -> Drawn | Undrawn:
        dims = {name: chosen.get(name, size) for name, size in start.case.dims.items()}
        scalars = {name: chosen.get(name, value) for name, value in start.case.scalars.items()}
        return source.draw(choices.wish(start.case, dims=dims, scalars=scalars))

    def shape_with(chosen: Choices) -> list[int] | None:
        return drawn.case.shape if isinstance(drawn := drawn_with(chosen), Drawn) else None

    now: Choices = {name: size.value for name, size in told.sizes.items()}
    misfit = f"`{told.first}` cannot have the shape {'x'.join(map(str, named.shape))}"
    try:
        solved = drawn_with(solve(named.shape, shape_with, now | start.case.scalars, allowed))
    except ValueError as error:
        raise BadChoices(f"{misfit}: {error}. Pin its choices by name, with --size") from None
    if isinstance(solved, Undrawn) or solved.case.shape != named.shape:
        cause = solved.reason if isinstance(solved, Undrawn) else "its sizes depend on each other"
        raise BadChoices(f"{misfit}: {cause}")
    return _with_random_integers(solved, named, source)


def _with_random_integers(drawn: Drawn, named: Case, source: FunctionSource) -> Drawn:
    """Only those that decide the shape stay at their highest."""
    for name, tensor in drawn.case.tensors.items():
        if choices.is_integer(tensor):
            kind = named.tensors[name].values if name in named.tensors else "normal"
            other = source.draw(choices.with_traits(drawn.case, name, values=kind))
            if isinstance(other, Drawn) and other.case.shape == named.shape:
                drawn = other
    return drawn


def _require_among(what: str, names: Iterable[str], known: Iterable[str]) -> None:
    listed = list(dict.fromkeys(known))
    for name in names:
        if name not in listed:
            raise BadChoices(str(unknown(what, name, listed)))
