"""Shrinks a failing case to the smallest that fails the same way, by changing its choices."""

from collections.abc import Iterator

from kvet_schemas.cases import Case, GradCase
from kvet_schemas.findings import BREACHES, Finding
from kvet_schemas.modes import MODES
from kvet_schemas.requests import JobRequest
from kvet_workers.engine.cases import choices
from kvet_workers.engine.cases.choices import INCOMING, with_traits
from kvet_workers.engine.cases.outline import Outline
from kvet_workers.engine.cases.sources import Drawn
from kvet_workers.engine.diagnosis.conditions import conditions, flatter, rows_of
from kvet_workers.engine.diagnosis.search import Probe, Search

BUDGETS_S = {"quick": 5.0, "standard": 15.0, "deep": 15.0}  # to shrink, and again for conditions
COSTLY_ELEMENTS = 2**14
_LEFT_ALONE = {*BREACHES, "timeout", "regression", "refused", "not_traceable", "bad_candidate"}
_VALUES = {
    "shifted": "has a mean of 3",
    "large": "has values in the hundreds",
    "tiny": "has values near 0.001",
    "negative": "has values near -300",
    "distant": "has a mean of 1,000",
    "masked": "has values near -30,000",
    "zeros": "holds zeros",
    "identical": "has identical rows",
}


def can_shrink(finding: Finding) -> bool:
    if finding.severity != "error" or finding.case is None or finding.mode not in MODES:
        return False
    if finding.kind == "race":  # only `bounds` finds one for certain
        return finding.mode == "bounds"
    return finding.kind not in _LEFT_ALONE and MODES[finding.mode].shrinks


def shrink(request: JobRequest, finding: Finding, outline: Outline, probe: Probe) -> Finding:
    assert finding.case
    drawn = outline.source.draw(choices.wish(finding.case))
    if not choices.has_named_layouts(finding.case) or not isinstance(drawn, Drawn):
        return finding
    search = Search(finding, drawn, outline.source, probe, BUDGETS_S[request.suite or "standard"])
    if request.spec.calls:
        return _shrink_recorded(search, request, outline)
    if finding.case.capture and not search.adopt(generated := choices.wish(drawn.case)):
        needed = ["fails on the captured tensors; generated ones pass"] * search.passes(generated)
        return finding.model_copy(update={"conditions": needed})
    if finding.case.elements > COSTLY_ELEMENTS:
        _lower_sizes(search, outline)
    needed = list(_drop_traits(search, request))
    for name, option in search.drawn.told.options.items():
        if option.value != option.values[0]:
            search.adopt(choices.with_option(search.case, name, option.values[0]))
    _settle_integers(search)
    while len(rows_of(search.case)) > 1 and search.adopt(flatter(search.case)):
        pass
    _lower_sizes(search, outline)
    return _concluded(finding, search, outline, needed)


def _shrink_recorded(search: Search, request: JobRequest, outline: Outline) -> Finding:
    """Its sizes may depend on each other, and a call that breaks that fails for its own reason.
    So they are lowered only while the recorded layouts pass, or a wrong argument stays to blame."""

    def as_recorded(case: Case) -> Case:
        return choices.wish(case, inputs={}, grad=GradCase())

    finding, needed = search.finding, list(_drop_traits(search, request))
    if search.passes(as_recorded(search.case)):
        search.control = as_recorded
        needed.append("no recorded call is laid out so; `layouts` in kvet.toml can rule it out")
    if search.control or (finding.access and finding.access.suspect):
        _lower_sizes(search, outline)
    return _concluded(finding, search, outline, needed)


def _concluded(finding: Finding, search: Search, outline: Outline, needed: list[str]) -> Finding:
    search.restart_clock()
    needed = [*needed, *conditions(search, outline)]
    kept = {"cases": finding.cases, "symptoms": finding.symptoms, "conditions": needed}
    return search.finding.model_copy(update=kept)


def _drop_traits(search: Search, request: JobRequest) -> Iterator[str]:
    """Yields those that the failure needs."""
    tried: set[str] = set()
    while trait := next((t for t in _traits(search.case, request) if t[0] not in tried), None):
        condition, simpler = trait
        tried.add(condition)
        if not search.adopt(simpler) and search.passes(simpler):
            yield condition


def _traits(case: Case, request: JobRequest) -> Iterator[tuple[str, Case]]:
    """Each way in which the case is not plain: in words, and the case without it."""
    table = request.spec.table
    floats = {name: t for name, t in case.tensors.items() if not choices.is_integer(t)}
    if case.autocast:
        yield "fails under autocast, and passes without", choices.wish(case, autocast=None)
    layouts = {name: t.layout for name, t in case.tensors.items()} | {INCOMING: case.grad.layout}
    for name, layout in layouts.items():
        if layout != "contiguous":
            plain = with_traits(case, name, layout="contiguous")
            yield f"fails when {_called(name)} has the layout `{layout}`; contiguous passes", plain
    for name, kind in (
        {n: t.values for n, t in floats.items()} | {INCOMING: case.grad.values}
    ).items():
        if kind in _VALUES:
            plain = with_traits(case, name, values="normal")
            yield f"fails when {_called(name)} {_VALUES[kind]}; standard normal values pass", plain
    for name, tensor in floats.items():
        if tensor.requires_grad is False and (not table or table[name].takes_gradient):
            plain = with_traits(case, name, requires_grad=True)
            yield f"fails when `{name}` is frozen; passes when it is trained", plain
    usual = {name: spec.dtype or case.dtype for name, spec in table.items()}
    if odd := {n: t.dtype for n, t in floats.items() if t.dtype != usual.get(n, t.dtype)}:
        told = ", ".join(f"a {dtype} `{name}`" for name, dtype in odd.items())
        plain = with_traits(case, *odd, dtype=None)
        yield f"fails with {told} in {case.dtype}; one dtype passes", plain
    elif case.dtype != "float32" and "float32" in request.intent.dtypes:
        yield f"fails in {case.dtype}; float32 passes", choices.wish(case, dtype="float32")


def _settle_integers(search: Search) -> None:
    """Random lengths would make each smaller case a matter of luck, so they get a fixed kind.
    So does an index, if its values matter."""
    for name, tensor in list(search.drawn.told.tensors.items()):
        if not tensor.has_ends:
            continue
        wishes = [with_traits(search.case, name, values=k) for k in ("highest", "ends", "lowest")]
        if tensor.argument and not any(map(search.passes, wishes)):
            wishes = [with_traits(search.case, name, values="normal")]
        any(map(search.adopt, wishes))


def _lower_sizes(search: Search, outline: Outline) -> None:
    for name, size in search.case.dims.items():
        for axis in range(len(size)) if isinstance(size, list) else [None]:
            if name in search.case.dims:
                _lower(search, outline, name, axis)


def _lower(search: Search, outline: Outline, name: str, axis: int | None) -> None:
    def adopt(size: int) -> bool:
        if axis is not None:
            rows = rows_of(search.case)
            return search.adopt(
                choices.resized(search.case, name, [*rows[:axis], size, *rows[axis + 1 :]])
            )
        wish = choices.resized(search.case, name, outline.source.nearest(name, size))
        return search.adopt(wish)

    now = search.case.dims[name] if axis is None else rows_of(search.case)[axis]
    assert isinstance(now, int)
    # A row of one element is a special case of its own, and makes every stride look alike.
    if any(map(adopt, range(2 if name == outline.inner else 1, min(now, 4)))):
        return
    # Faults begin just past powers of two. Bisection takes them not to end again.
    ladder = [size for power in range(2, 41) if (size := 2**power + 1) < now]
    while ladder:
        middle = len(ladder) // 2
        ladder = ladder[:middle] if adopt(ladder[middle]) else ladder[middle + 1 :]


def _called(name: str) -> str:
    return "the incoming gradient" if name == INCOMING else f"`{name}`"
