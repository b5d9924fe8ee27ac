"""Moves a finding from the line where its fault shows to the line that causes it."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from kvet_schemas.cases import Case
from kvet_schemas.findings import Finding
from kvet_schemas.jobs import Check
from kvet_schemas.ops import OpSpec
from kvet_schemas.requests import JobRequest
from kvet_workers.commands import Locate
from kvet_workers.engine.diagnosis import merging
from kvet_workers.engine.executor import Interrupted, LoadedCandidate, NotLoaded
from kvet_workers.protocol import Lead, plain_case

BUDGETS_S = {"quick": 5.0, "standard": 10.0, "deep": 30.0}  # for one finding
MOST_LOCATED = 3
MOST_ELEMENTS = 2**21  # of a case that the interpreter is given
_KINDS = ("wrong_output", "wrong_gradient", "uninitialized", "out_of_bounds", "race")


def can_locate(finding: Finding) -> bool:
    """What only a tracer or a sanitizer finds does not show in a plain run."""
    if finding.severity != "error" or finding.certainty or finding.mode not in ("bounds", "eager"):
        return False
    if not (finding.launch or finding.kind == "uninitialized"):  # no Triton kernel has a part in it
        return False
    return finding.kind in _KINDS and bool(finding.case and finding.case.elements <= MOST_ELEMENTS)


def located(
    request: JobRequest,
    findings: list[Finding],
    example: Case,
    checks: Iterable[Check],
    candidate: LoadedCandidate,
    for_each: Callable[[Callable[[int], None], list[int]], None],
) -> list[Finding]:
    """Whatever goes wrong in the search, the finding stays as it was."""
    cases = {check.case.id: check.case for check in checks}
    chosen = [index for index, found in enumerate(findings) if can_locate(found)][:MOST_LOCATED]
    findings, budget_s = list(findings), BUDGETS_S[request.suite or "standard"]
    last_start = time.monotonic() + budget_s

    def locate(index: int) -> None:
        finding = findings[index]
        unshrunk = [cases[name] for name in finding.cases if name in cases]
        command = _command(request.spec, finding, unshrunk, example, budget_s)
        with suppress(Interrupted, NotLoaded):
            if time.monotonic() < last_start:
                findings[index] = _moved(finding, candidate.locate(command).lead)

    for_each(locate, chosen)
    return merging.absorb(findings)


def _command(
    op: OpSpec, finding: Finding, unshrunk: Sequence[Case], example: Case, budget_s: float
) -> Locate:
    assert finding.case
    # A small one, but not so small that it too may be cured by chance.
    fitting = [case for case in unshrunk if case.id not in (finding.case.id, example.id)]
    fitting.sort(key=lambda case: (min(case.shape, default=1) < 2, case.elements))
    others = [example, *fitting[:1]]
    cases = {case.id: case for case in (finding.case, *others) if case.elements <= MOST_ELEMENTS}
    place = (finding.location.file, finding.location.line) if finding.location else None
    plain = [plain_case(op, case) for case in cases.values()]
    return Locate(finding.kind, place, plain, plain_case(op, example), budget_s)


def _moved(finding: Finding, lead: Lead | None) -> Finding:
    if lead is None or lead.location is None:
        return finding
    if finding.access and finding.access.suspect and lead.location == finding.launch:
        # The finding names the access and the launch's argument already.
        return finding.model_copy(update={"hint": f"{finding.hint or ''} {lead.evidence}".strip()})
    moved = finding.model_copy(update={"certainty": lead.certainty, "evidence": lead.evidence})
    if lead.location != finding.location:
        moved.location, moved.seen_at = lead.location, finding.location
        moved.launch = lead.launch or finding.launch
    return moved
