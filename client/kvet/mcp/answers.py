"""What the tools answer. A model pays for each word, so what is empty is left out."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, Field

from kvet_schemas.findings import Finding, Location
from kvet_schemas.jobs import Job, Status, Timing, Verdict
from kvet_schemas.ops import OpSpec
from kvet_schemas.reports import costs, scores
from kvet_schemas.reports.results import Result, clipped, depends_on_its_case, is_gap

MOST_FINDINGS, MOST_TIMES, MOST_GAPS, MOST_BYTES = 5, 8, 5, 1000


def _optional(description: str | None = None) -> Any:
    return Field(None, description=description, exclude_if=lambda value: not value)


class Fault(BaseModel):
    kind: str
    severity: str
    cause: str
    line: str | None = _optional("FILE:LINE, and the text there.")
    certainty: str | None = _optional("That the line is the cause. Without it, it shows there.")
    seen_at: str | None = _optional("Where the fault shows, if that is another line.")
    smallest_case: str | None = _optional()
    depends_on: list[str] | None = _optional()
    hint: str | None = _optional()


class Speed(BaseModel):
    case: str
    phase: str
    us: float
    clock: str = Field(description="`graph` and `events` are a GPU's. The others say little of it.")
    reference_us: float | None = _optional()
    old_us: float | None = _optional("Of the version that it is compared with.")
    share_of_limit: float | None = _optional("Of the card's roofline.")
    limited_by: str | None = _optional()


class Answer(BaseModel):
    job: str = Field(description="Its id.")
    status: Status
    verdict: Verdict | None = _optional("`incomplete` and `error` say nothing about the kernel.")
    reason: str | None = _optional()
    op: str
    ran_on: str | None = _optional()
    checks: dict[str, int] | None = _optional("How many had each outcome.")
    benchmark: str | None = _optional("A problem's score, by its benchmark's own rule.")
    findings: list[Fault] | None = _optional()
    more_findings: int | None = _optional()
    speed: list[Speed] | None = _optional("The slowest cases.")
    not_checked: list[str] | None = _optional()


class Op(BaseModel):
    name: str
    computes: str
    tensors: dict[str, str] | None = _optional("Their shapes. `...` is any leading dimensions.")
    arguments: list[str] | None = _optional("Others, by name.")


class Ops(BaseModel):
    ops: list[Op]


def of_job(job: Job) -> Answer:
    findings = sorted(job.findings, key=lambda finding: finding.severity != "error")
    return Answer(
        job=job.id,
        status=job.status,
        verdict=job.verdict,
        reason=job.explanation and clipped(job.explanation, MOST_BYTES),
        op=job.op,
        ran_on=Result(job).ran_on,
        checks=Counter(str(check.outcome) for check in job.checks),
        benchmark=job.score and scores.summary(job.score),
        findings=list(map(_fault, findings[:MOST_FINDINGS])),
        more_findings=len(findings[MOST_FINDINGS:]),
        speed=sorted(_speeds(job), key=lambda speed: -speed.us)[:MOST_TIMES],
        not_checked=[clipped(gap, 200) for gap, _ in Counter(_gaps(job)).most_common(MOST_GAPS)],
    )


def of_op(op: OpSpec) -> Op:
    tensors = {name: tensor.shape for name, tensor in op.table.items()}
    return Op(name=op.name, computes=op.description, tensors=tensors, arguments=list(op.scalars))


def _fault(finding: Finding) -> Fault:
    return Fault(
        kind=finding.kind,
        severity="waived" if finding.waiver else finding.severity,
        cause=clipped(finding.message, MOST_BYTES),
        line=_line(finding.location or finding.launch),
        certainty=finding.certainty,
        seen_at=_line(finding.seen_at),
        smallest_case=finding.case.id if finding.case and depends_on_its_case(finding) else None,
        depends_on=finding.conditions,
        hint=finding.hint,
    )


def _line(place: Location | None) -> str | None:
    if place is None:
        return None
    return clipped(f"{place.file}:{place.line}  {place.source}".rstrip(), MOST_BYTES)


def _speeds(job: Job) -> Iterator[Speed]:
    for check in job.checks:
        for own in costs.own(check.timings):
            others = {t.subject: _us(t) for t in check.timings if t.phase == own.phase}
            yield Speed(
                case=check.case.id,
                phase=own.phase,
                us=_us(own),
                clock=own.clock,
                reference_us=others.get("reference"),
                old_us=others.get("baseline"),
                share_of_limit=own.share and round(own.share, 2),
                limited_by=own.limited_by,
            )


def _us(timing: Timing) -> float:
    return round(timing.median_us, 2)


def _gaps(job: Job) -> Iterator[str]:
    for check in job.checks:
        yield from [check.reason] if check.reason and not check.findings else []
        yield from filter(is_gap, check.notes)
